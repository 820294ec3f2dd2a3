"""Model folders on the Hugging Face hub, and in the user's cache."""

import os
import re
from pathlib import Path
from typing import Any, NamedTuple

from stapes.errors import ModelError

_HUB_NAME = re.compile(
    r"hf:(?P<repository>\w[\w.-]*/\w[\w.-]*)(?P<part>(/\w[\w.-]*)*)(@(?P<revision>\w[\w./-]*))?"
)


class HubName(NamedTuple):
    """`hf:owner/name[/part][@revision]`"""

    repository: str
    part: str  # a file or folder within it, or nothing
    revision: str | None

    def file_names(self) -> list[str]:
        """If the hub cannot be reached, those that are in the cache."""
        import huggingface_hub

        try:
            return huggingface_hub.list_repo_files(self.repository, revision=self.revision)
        except Exception:  # the download that follows reports it
            try:
                folder = self.download(allow_patterns=[], local_files_only=True)
            except ModelError:
                return []
            return [path.relative_to(folder).as_posix() for path in folder.rglob("*")]

    def download(self, **selection: Any) -> Path:
        """The repository's folder in the cache."""
        import huggingface_hub

        try:
            return Path(
                huggingface_hub.snapshot_download(
                    self.repository, revision=self.revision, **selection
                )
            )
        except Exception as error:  # its errors, and its HTTP client's, share no base
            reason = " ".join(str(error).split()) or type(error).__name__
            name = "@".join(filter(None, (self.repository, self.revision)))
            raise ModelError(f"cannot fetch hf:{name}: {reason}") from error


def hub_name(source: str | os.PathLike[str]) -> HubName | None:
    """None for a path."""
    if not (isinstance(source, str) and source.startswith("hf:")):
        return None
    name = _HUB_NAME.fullmatch(source)
    if name is None:
        raise ModelError(f"{source!r} is not of the form hf:owner/name or hf:owner/name@revision")
    return HubName(name["repository"], name["part"].lstrip("/"), name["revision"])


def cache_folder() -> Path:
    """Where models are kept once they have been converted or put together."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "stapes"


def local_path(source: str | os.PathLike[str]) -> Path:
    """A path as it is, or the downloaded copy of a name on the hub."""
    name = hub_name(source)
    if name is None:
        return Path(source).absolute()
    if name.part:
        return name.download(allow_patterns=[name.part, f"{name.part}/*"]) / name.part
    # A bundle is flat, and never holds checkpoints or quantised twins.
    return name.download(ignore_patterns=["*/*", "*.pt", "*.ckpt", "*.int8.onnx"])
