"""From what `--model` says to the folder of a bundle."""

import hashlib
import os
from pathlib import Path

from stapes.bundle.folder import MANIFEST
from stapes.bundle.hub import HUB_NAME, local_path
from stapes.errors import ModelError


def find_model(model: str | os.PathLike[str]) -> Path:
    """Downloads and converts the model if it must."""
    folder = local_path(model)
    if not os.path.isdir(folder):  # noqa: PTH112 - unlike Path's, it takes any name
        if os.path.exists(folder):  # noqa: PTH110
            raise ModelError(
                f"{folder} is a file, and a model is a folder; `stapes export` makes one"
            )
        raise ModelError(f"there is no model at {folder}; give a folder or hf:owner/name")
    if os.path.lexists(folder / MANIFEST):
        return folder
    if any(folder.glob("*encoder*.onnx")):
        return _converted(folder, _short_name(model, folder))
    raise ModelError(f"{folder} is not a bundle: it lacks {MANIFEST}; `stapes export` makes one")


def _short_name(model: str | os.PathLike[str], folder: Path) -> str:
    hub_name = HUB_NAME.fullmatch(os.fspath(model))
    return hub_name["repository"].partition("/")[2] if hub_name else folder.resolve().name


def _converted(source: Path, name: str) -> Path:
    """Another runtime's model folder, exported once into the user's cache."""
    from stapes_export import import_model

    files = sorted(path for path in source.iterdir() if path.is_file())
    stamp = [(str(path.resolve()), path.stat().st_size, path.stat().st_mtime_ns) for path in files]
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder = cache / "stapes" / "converted" / hashlib.sha256(repr(stamp).encode()).hexdigest()[:32]
    if not (folder / MANIFEST).is_file():
        import_model(source, folder, name=name)
    return folder
