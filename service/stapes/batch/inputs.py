"""From the paths on a command line to a list of recordings."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from stapes.audio.signatures import looks_like_audio
from stapes.batch.manifests import MANIFEST_SUFFIXES, Recording, read_manifest
from stapes.errors import OptionError

AUDIO_SUFFIXES = frozenset({
    ".3gp", ".aac", ".ac3", ".aif", ".aiff", ".amr", ".ape", ".au", ".avi", ".caf", ".flac",
    ".flv", ".m4a", ".m4b", ".m4v", ".mka", ".mkv", ".mov", ".mp2", ".mp3", ".mp4", ".mpeg",
    ".mpg", ".mpga", ".mts", ".oga", ".ogg", ".ogv", ".opus", ".rf64", ".sph", ".w64", ".wav",
    ".wave", ".weba", ".webm", ".wma", ".wmv", ".wv",
})  # fmt: skip
STANDARD_INPUT = "-"


@dataclass(frozen=True)
class Input:
    recording: Recording
    name: Path
    """Its place below the folder or manifest that led to it, which its output keeps."""
    is_standard_input: bool = False

    @property
    def label(self) -> str:
        return str(self.recording.path)


def find_inputs(paths: Sequence[str]) -> list[Input]:
    """Each recording once, in the order given. What cannot be listed has a `problem`."""
    found: dict[object, Input] = {}
    for given in paths:
        for item in _expand(given):
            key = item.recording.problem or (os.path.abspath(item.label), item.recording.id)  # noqa: PTH100
            found.setdefault(STANDARD_INPUT if item.is_standard_input else key, item)
    return list(found.values())


def manifest_inputs(manifest: Path) -> Iterator[Input]:
    for recording in read_manifest(manifest, strict=False):
        below = Path(os.path.relpath(recording.path, manifest.parent))
        yield Input(recording, Path(recording.path.name) if ".." in below.parts else below)


def _expand(given: str) -> Iterator[Input]:
    path = Path(given)
    try:
        if given == STANDARD_INPUT:
            yield Input(Recording(path), Path("stdin"), is_standard_input=True)
        elif "://" in given and not path.exists():
            raise OptionError(f"{given} is an address; download it first, or pipe it to -")
        elif given and path.is_dir():
            yield from _walk(path)
        elif path.suffix.lower() in MANIFEST_SUFFIXES and not _has_audio_header(path):
            yield from manifest_inputs(path)
        else:
            yield Input(Recording(path), Path(path.name))
    except OptionError as error:
        yield Input(Recording(path, problem=str(error)), path)
    except OSError as error:
        yield Input(Recording(path, problem=f"{given}: {error.strerror}"), path)


def _walk(root: Path) -> list[Input]:
    found: list[Input] = []
    visited = {root.resolve()}

    def report(error: OSError) -> None:
        found.append(Input(Recording(root, problem=f"{error.filename}: {error.strerror}"), root))

    for folder, folders, files in os.walk(root, onerror=report, followlinks=True):
        # Hidden files include macOS's ._talk.wav, which holds no audio.
        listed, folders[:] = sorted(name for name in folders if name[0] != "."), []
        for name in listed:
            if (target := Path(folder, name).resolve()) not in visited:
                visited.add(target)
                folders.append(name)
        for path in (Path(folder, name) for name in sorted(files) if name[0] != "."):
            if path.suffix.lower() in AUDIO_SUFFIXES or _has_audio_header(path):
                found.append(Input(Recording(path), path.relative_to(root)))
    if not found:
        raise OptionError(f"{root}: there are no recordings in this folder")
    return found


def _has_audio_header(path: Path) -> bool:
    try:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            return looks_like_audio(file.read(16384))
    except OSError:
        return False
