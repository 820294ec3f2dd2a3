"""Model folders on the Hugging Face hub."""

import os
import re
from pathlib import Path

from stapes.errors import ModelError

HUB_NAME = re.compile(r"hf:(?P<repository>\w[\w.-]*/\w[\w.-]*)(@(?P<revision>\w[\w./-]*))?")


def local_path(source: str | os.PathLike[str]) -> Path:
    """A path as it is, or the downloaded copy of `hf:owner/name[@revision]`."""
    if not (isinstance(source, str) and source.startswith("hf:")):
        return Path(source).absolute()
    name = HUB_NAME.fullmatch(source)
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
