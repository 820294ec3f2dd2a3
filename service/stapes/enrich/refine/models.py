"""From what `--refine` says to a folder that CTranslate2 loads."""

import contextlib
import hashlib
import importlib.util
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from stapes.bundle.hub import cache_folder
from stapes.errors import PROGRAM_FAULTS, ModelError, StapesError

# Part of each converted model's key: raise it when the conversion changes.
_CONVERSION_VERSION = 1
_HUB_NAME = re.compile(r"(?:hf:)?(?P<name>\w[\w.-]*/\w[\w.-]*)(?:@(?P<revision>\w[\w./-]*))?")
_SHORT_NAME = re.compile(
    r"(?:whisper-)?((?:tiny|base|small|medium)(?:\.en)?|large-v[23](?:-turbo)?)"
)
_SETTINGS = ["config.json", "generation_config.json", "tokenizer.json", "vocabulary.*"]
# Only the first of these that a model has is fetched and read. Some, such as large-v3, hold their
# weights several times over.
_WEIGHTS = (
    "model.safetensors",
    "model.bin",
    "model-*.safetensors",
    "pytorch_model.bin",
    "pytorch_model-*.bin",
    "model*.safetensors",
    "pytorch_model*.bin",
)


def prepare(model: str | os.PathLike[str]) -> Path:
    """Downloads and converts the model unless that was done before, which needs no network."""
    if not all(importlib.util.find_spec(name) for name in ("ctranslate2", "tokenizers")):
        raise ModelError("the second pass needs stapes installed with its `refine` extra")
    name = os.fspath(model)
    hub = None
    if os.path.isdir(name):  # noqa: PTH112 - unlike Path's, it takes any name
        source = Path(name).resolve()
        files = sorted(path for path in source.iterdir() if path.is_file())
        key = repr([(str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in files])
    elif hub := _HUB_NAME.fullmatch(
        f"openai/whisper-{short[1]}" if (short := _SHORT_NAME.fullmatch(name)) else name
    ):
        key = f"{hub['name']}@{hub['revision']}"
    else:
        raise ModelError(f"{name} is neither a folder nor a hub name such as openai/whisper-base")
    cache = cache_folder() / "whisper"
    target = cache / hashlib.sha256(os.fsencode(f"{_CONVERSION_VERSION} {key}")).hexdigest()[:32]
    if target.is_dir():
        return target
    if hub:
        source = _download(hub["name"], hub["revision"])
    for needed in ("config.json", "tokenizer.json"):
        if not (source / needed).is_file():
            raise ModelError(f"{name} is not a Whisper model: it lacks {needed}")
    if not (source / "model.bin").is_file():
        _convert(name, source, target)
        return target
    if hub:  # Already in CTranslate2's format. The link spares the next run the network.
        with contextlib.suppress(OSError):
            cache.mkdir(parents=True, exist_ok=True)
            target.unlink(missing_ok=True)
            target.symlink_to(source, target_is_directory=True)
    return source


def _weights_in(folder: Path) -> list[Path]:
    return next(filter(None, (sorted(folder.glob(pattern)) for pattern in _WEIGHTS)), [])


def _download(name: str, revision: str | None) -> Path:
    from huggingface_hub import snapshot_download

    try:
        for weights in _WEIGHTS:
            patterns = [*_SETTINGS, weights]
            folder = Path(snapshot_download(name, revision=revision, allow_patterns=patterns))
            if any(folder.glob(weights)):
                break
    except PROGRAM_FAULTS:
        raise
    except Exception as error:  # Its errors, and its HTTP client's, share no base.
        reason = " ".join(str(error).split()) or type(error).__name__
        raise ModelError(f"{name} is not a folder, and fetching it failed: {reason}") from error
    return folder


def _convert(name: str, source: Path, target: Path) -> None:
    print(f"stapes: converting {name} to int8, once, into {target.parent}", file=sys.stderr)
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".converting-") as scratch:
            unfinished = Path(scratch, "model")
            unfinished.mkdir()
            paths = map(str, (source, unfinished, *_weights_in(source)))
            command = [sys.executable, "-P", "-m", "stapes_export.whisper", *paths]
            done = subprocess.run(command, stdout=subprocess.PIPE, text=True)
            if done.returncode and (reason := done.stdout.strip()):
                raise ModelError(f"cannot convert {name}: {reason}")
            if done.returncode:
                cause = "it was killed, probably for lack of memory"
                cause = cause if done.returncode < 0 else "its own error is printed above"
                raise StapesError(f"the converter failed while it worked on {name}: {cause}")
            unfinished.rename(target)
    except OSError as error:
        if not target.is_dir():  # Otherwise another process got there first.
            raise ModelError(
                f"cannot write to {target.parent}: {error.strerror}; set XDG_CACHE_HOME"
            ) from error
