"""A folder of transcripts: a name of its own for each recording, and a record of what is done."""

import hashlib
import json
import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from stapes.audio.files import AudioReader
from stapes.batch.inputs import Input
from stapes.batch.recordings import end_of_listed
from stapes.errors import OptionError, StapesError

LEDGER = ".stapes-done.jsonl"
LEDGER_VERSION = 1


@dataclass(frozen=True)
class _Source:
    path: str
    size: int
    modified: int
    part: str | None = None

    @property
    def is_from_start(self) -> bool:
        return self.part is None or self.part.startswith("0-")

    def is_same_file(self, other: "_Source") -> bool:
        return (self.size, self.modified) == (other.size, other.modified)

    def is_same_part(self, other: "_Source") -> bool:
        if self.part == other.part or not (self.is_from_start and other.is_from_start):
            return self.part == other.part
        # Manifests often give a whole file as a part, and version 0.1.0 recorded no parts.
        ends = [float(one.part[2:]) for one in (self, other) if one.part]
        try:
            with AudioReader(self.path) as reader:
                return end_of_listed(min(ends), reader)[0] is None
        except StapesError:
            return False


class OutputFolder:
    """Chooses the names of all outputs at once. Inputs are then named by their index.

    The ledger says which recording each output came from. So a rerun redoes a recording that
    changed, and neither a namesake's output nor an unrelated file passes for a finished one.
    """

    def __init__(
        self, folder: Path, suffix: str, inputs: Sequence[Input], *, overwrite: bool = False
    ) -> None:
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except FileExistsError as error:
            raise OptionError(f"--output takes a folder, and {folder} is a file") from error
        if not os.access(folder, os.W_OK):
            raise OptionError(f"{folder} is not writable")
        self._folder, self._suffix, self._overwrite = folder, suffix, overwrite
        self.unrelated: list[Path] = []
        """Files that stapes did not write, and whose names outputs had to do without."""
        self._is_line_open = False
        self._ledger = self._read_ledger()
        self._sources = [_source(item) for item in inputs]
        self._names = self._choose_names(inputs)

    def path(self, index: int) -> Path:
        return self._folder / self._names[index]

    def is_finished(self, index: int) -> bool:
        now, recorded = self._sources[index], self._ledger.get(self._names[index])
        if now.size < 0 or recorded is None or not os.path.isfile(self.path(index)):  # noqa: PTH113
            return False
        return now.is_same_file(recorded) and now.is_same_part(recorded)

    def write(self, index: int, pieces: Iterable[str]) -> None:
        target = self.path(index)
        target.parent.mkdir(parents=True, exist_ok=True)
        unfinished = target.with_name(f".stapes-{os.getpid()}.part")
        try:
            with unfinished.open("w", encoding="utf-8", newline="\n") as file:
                file.writelines(pieces)
                file.flush()
                os.fsync(file.fileno())
            unfinished.replace(target)
        finally:
            unfinished.unlink(missing_ok=True)
        source = asdict(self._sources[index])
        entry = {"version": LEDGER_VERSION, "output": self._names[index], "source": source}
        if part := source.pop("part"):
            entry["part"] = part  # Not in "source", where older versions allow no new field.
        with (self._folder / LEDGER).open("a", encoding="utf-8") as ledger:
            ledger.write("\n" * self._is_line_open + json.dumps(entry) + "\n")
        self._is_line_open = False

    def _read_ledger(self) -> dict[str, _Source]:
        path = self._folder / LEDGER
        entries = {}
        written = path.read_bytes() if path.exists() else b""
        self._is_line_open = written[-1:] not in (b"", b"\n")
        for line in written.splitlines():
            try:
                entry = json.loads(line)
                if entry["version"] <= LEDGER_VERSION:
                    entries[entry["output"]] = _Source(**entry["source"], part=entry.get("part"))
                    continue
            except (ValueError, LookupError, TypeError):
                continue  # A line cut off by a crash.
            raise OptionError(f"{path} was written by a newer stapes; upgrade, or use a new folder")
        return entries

    def _choose_names(self, inputs: Sequence[Input]) -> list[str]:
        """The first name of each that no other wants or has. A rerun keeps the earlier ones."""
        owners = {name.casefold(): source for name, source in self._ledger.items()}
        entries = Counter(source.path for source in self._sources)
        choices = [
            [f"{s}{self._suffix}" for s in _stems(item, source, is_alone=entries[source.path] == 1)]
            for item, source in zip(inputs, self._sources, strict=True)
        ]
        wanted = Counter(name.casefold() for names in choices for name in set(names))
        recordings = {source.path for source in self._sources}
        chosen: set[str] = set()

        def is_its_own(name: str, source: _Source) -> bool:
            owner = self._ledger.get(name)
            if owner is None or owner.path != source.path or name in chosen:
                return False
            return _may_take(source, owner)

        def is_free(name: str, source: _Source) -> bool:
            path, owner = self._folder / name, owners.get(name.casefold())
            if wanted[name.casefold()] > 1 or os.path.realpath(path) in recordings:
                return False
            if owner is None and not self._overwrite and os.path.isfile(path):  # noqa: PTH113
                self.unrelated.append(path)
                return False
            return owner is None or _may_take(source, owner)

        names = []
        for options, source in zip(choices, self._sources, strict=True):
            own = (name for name in reversed(options) if is_its_own(name, source))
            free = (name for name in options if is_free(name, source))
            names.append(next(own, None) or next(free, options[-1]))
            chosen.add(names[-1])
        return names


def _stems(item: Input, source: _Source, *, is_alone: bool) -> list[object]:
    """talk, talk.wav, or talk.wav-1f2e3d4c. A part is talk-ID or talk-12.5-20."""

    def marked(*keys: object) -> str:
        mark = hashlib.sha256(os.fsencode(" ".join(map(str, keys)))).hexdigest()[:8]
        return f"{item.name}-{mark}"

    stem, name = item.name.parent / item.name.stem, item.recording.id
    whole = [stem, item.name, marked(source.path, name)]
    if item.part is None:
        return whole
    label = re.sub(r"[^\w.-]", "_", name)[:60] if name else item.part
    own: list[object] = [f"{stem}-{label}", marked(source.path, name, item.part)]
    if item.recording.offset:
        return own
    # Many manifests give every whole file an offset of 0.
    return [*whole[:2], own[0], whole[2], own[1]] if is_alone else [own[0], *whole, own[1]]


def _may_take(source: _Source, owner: _Source) -> bool:
    if owner.path != source.path:
        was_moved = source.is_same_file(owner) and not os.path.lexists(owner.path)
        return was_moved and source.is_same_part(owner)
    has_new_length = not source.is_same_file(owner) and source.is_from_start and owner.is_from_start
    return has_new_length or source.is_same_part(owner)


def _source(item: Input) -> _Source:
    """A pipe or a missing file has no size, and is never finished."""
    path = os.path.realpath(item.recording.path)
    if item.is_standard_input or item.recording.problem or not os.path.isfile(path):  # noqa: PTH113
        return _Source(item.label, -1, 0)
    status = Path(path).stat()
    duration = item.recording.duration
    part = item.part or (f"0-{duration:.10g}" if duration else None)
    return _Source(path, status.st_size, status.st_mtime_ns, part)
