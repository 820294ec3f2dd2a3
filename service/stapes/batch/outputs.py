"""A folder of transcripts: a name of its own for each recording, and a record of what is done."""

import hashlib
import json
import os
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from stapes.batch.inputs import Input
from stapes.errors import OptionError

LEDGER = ".stapes-done.jsonl"
LEDGER_VERSION = 1


@dataclass(frozen=True)
class _Source:
    path: str
    size: int
    modified: int


class OutputFolder:
    """Chooses the names of all outputs at once. Inputs are then named by their index.

    The ledger says which recording each output came from. So a rerun redoes a recording that
    changed, and another recording of the same name never passes for a finished one.
    """

    def __init__(self, folder: Path, suffix: str, inputs: Sequence[Input]) -> None:
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except FileExistsError as error:
            raise OptionError(f"--output takes a folder, and {folder} is a file") from error
        if not os.access(folder, os.W_OK):
            raise OptionError(f"{folder} is not writable")
        self._folder, self._suffix = folder, suffix
        self._ledger = self._read_ledger()
        self._sources = [_source(item) for item in inputs]
        self._names = self._choose_names(inputs)

    def path(self, index: int) -> Path:
        return self._folder / self._names[index]

    def is_finished(self, index: int) -> bool:
        now, recorded = self._sources[index], self._ledger.get(self._names[index])
        if now.size < 0 or not os.path.isfile(self.path(index)):  # noqa: PTH113
            return False
        return recorded is None or (recorded.size, recorded.modified) == (now.size, now.modified)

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
        with (self._folder / LEDGER).open("a", encoding="utf-8") as ledger:
            ledger.write(json.dumps(entry) + "\n")

    def _read_ledger(self) -> dict[str, _Source]:
        path = self._folder / LEDGER
        entries = {}
        for line in path.read_bytes().splitlines() if path.exists() else ():
            try:
                entry = json.loads(line)
                if entry["version"] <= LEDGER_VERSION:
                    entries[entry["output"]] = _Source(**entry["source"])
                    continue
            except (ValueError, LookupError, TypeError):
                continue  # A line cut off by a crash.
            raise OptionError(f"{path} was written by a newer stapes; upgrade, or use a new folder")
        return entries

    def _choose_names(self, inputs: Sequence[Input]) -> list[str]:
        """talk.txt; where that is contested talk.wav.txt, and then talk.wav-1f2e3d4c.txt."""
        owners = {name.casefold(): source for name, source in self._ledger.items()}
        earlier = {s.path: name for name, s in self._ledger.items() if name.endswith(self._suffix)}
        choices = []
        for item, source in zip(inputs, self._sources, strict=True):
            mark = hashlib.sha256(os.fsencode(f"{source.path} {item.recording.id}")).hexdigest()[:8]
            stems = item.name.parent / item.name.stem, item.name, f"{item.name}-{mark}"
            choices.append([f"{stem}{self._suffix}" for stem in stems])
        wanted = Counter(name.casefold() for names in choices for name in set(names))
        recordings = {source.path for source in self._sources}
        chosen = []
        for names, source in zip(choices, self._sources, strict=True):
            free = (
                name
                for name in names
                if wanted[name.casefold()] == 1
                and _may_take(source, owners.get(name.casefold()))
                and os.path.realpath(self._folder / name) not in recordings
            )
            kept = earlier.pop(source.path, None)
            chosen.append(kept if kept in names else next(free, names[-1]))
        return [str(name) for name in chosen]


def _may_take(source: _Source, owner: _Source | None) -> bool:
    if owner is None or owner.path == source.path:
        return True
    is_same_file = (owner.size, owner.modified) == (source.size, source.modified)
    return is_same_file and not os.path.lexists(owner.path)  # It was moved.


def _source(item: Input) -> _Source:
    """A pipe or a missing file has no size, and is never finished."""
    path = os.path.realpath(item.recording.path)
    if item.is_standard_input or item.recording.problem or not os.path.isfile(path):  # noqa: PTH113
        return _Source(item.label, -1, 0)
    status = Path(path).stat()
    return _Source(path, status.st_size, status.st_mtime_ns)
