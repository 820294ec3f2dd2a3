"""From what `--model` says to the folder of a bundle."""

import hashlib
import os
import re
from pathlib import Path

from stapes.errors import ModelError

MANIFEST = "manifest.json"
EMBEDDED = Path(__file__).parent.parent / "embedded"

_HUB_NAME = re.compile(r"hf:(?P<repository>\w[\w.-]*/\w[\w.-]*)(@(?P<revision>\w[\w./-]*))?")


def locate(model: str | os.PathLike[str] | None) -> Path:
    if model is None:
        return EMBEDDED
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


def local_path(source: str | os.PathLike[str]) -> Path:
    """A path as it is, or the downloaded copy of `hf:owner/name[@revision]`."""
    if not (isinstance(source, str) and source.startswith("hf:")):
        return Path(source).absolute()
    name = _HUB_NAME.fullmatch(source)
    if name is None:
        raise ModelError(f"{source!r} is not of the form hf:owner/name or hf:owner/name@revision")
    import huggingface_hub

    try:
        folder = huggingface_hub.snapshot_download(
            name["repository"],
            revision=name["revision"],
            # A bundle is flat, and never holds checkpoints or quantised twins.
            ignore_patterns=["*/*", "*.pt", "*.ckpt", "*.int8.onnx"],
        )
    except Exception as error:  # its errors, and its HTTP client's, share no base
        reason = " ".join(str(error).split()) or type(error).__name__
        raise ModelError(f"cannot fetch {source}: {reason}") from error
    return Path(folder)


def _short_name(model: str | os.PathLike[str], folder: Path) -> str:
    hub_name = _HUB_NAME.fullmatch(os.fspath(model))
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
