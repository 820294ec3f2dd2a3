"""Lists of recordings: JSON lines, CSV, Kaldi's wav.scp, or one path a line."""

import csv
import io
import json
import math
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from stapes.errors import OptionError
from stapes.text.files import read_text

MANIFEST_SUFFIXES = frozenset(
    {".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".scp", ".txt", ".lst"}
)

# Each field's names in the manifests of other toolkits and data sets, best first.
_COLUMNS = {
    "path": (
        "path", "audiofilepath", "audiopath", "filepath", "wavfilename", "wavpath", "audiofile",
        "filename", "audio", "wav", "file",
    ),
    "text": ("text", "transcript", "transcription", "sentence", "reference", "txt"),
    "id": ("id", "uttid", "utteranceid", "key"),
    "duration": ("duration",),
    "speaker": ("speaker", "speakerid", "spkid", "clientid"),
}  # fmt: skip
_LINES_BEFORE_HEADER = 20

_Rows = Iterator[tuple[int, Mapping[str, object]]]


@dataclass(frozen=True)
class Recording:
    path: Path
    text: str | None = None
    id: str | None = None
    duration: float | None = None
    speaker: str | None = None
    problem: str | None = None
    """Why this entry cannot be used. Only `read_manifest(..., strict=False)` gives such entries."""


def read_manifest(path: str | os.PathLike[str], *, strict: bool = True) -> list[Recording]:
    """Relative paths start at the manifest's folder or, if only found there, the current one."""
    path = Path(path)
    recordings = []
    for line, row in _rows(path, read_text(path)):
        recording = _recording(row, path, line)
        if strict and recording.problem:
            raise OptionError(recording.problem)
        recordings.append(recording)
    if not recordings:
        raise OptionError(f"{path} lists no recordings")
    return recordings


def _rows(path: Path, text: str) -> _Rows:
    suffix = path.suffix.lower()
    if suffix == ".scp":
        return _kaldi_rows(path, text)
    if suffix in (".jsonl", ".ndjson", ".json") or text.lstrip().startswith("{"):
        return _json_rows(text)
    if (table := _table_rows(path, text)) is not None:
        return table
    if suffix in (".csv", ".tsv") and re.search("[,;\t].*[^,;\\s]", text):
        raise OptionError(f"{path} needs a header row with a column named 'path'")
    return ((line, {"path": entry.rstrip(",;").strip('"')}) for line, entry in _lines(text))


def _lines(text: str) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(text.split("\n"), 1):
        line = line.strip().lstrip("\ufeff")  # Files joined by `cat` keep their byte-order marks.
        if line.strip(",;") and not line.startswith("#"):
            yield number, line


def _json_rows(text: str) -> _Rows:
    """Objects one a line, or spread over lines, or in an array."""
    decoder = json.JSONDecoder(strict=False)
    filler = re.compile(r"(?:[\s,\[\]\ufeff]|(?:#|//).*)*")
    position, line = 0, 1
    while (between := filler.match(text, position)) and (start := between.end()) < len(text):
        line += text.count("\n", position, start)
        try:
            row, position = decoder.raw_decode(text, start)
            if not isinstance(row, dict):
                row = {"problem": 'expected an object such as {"path": "a.wav"}'}
            else:
                row = {name: row[key] for name, key in _match_columns(list(row)).items()} | {
                    "offset": row.get("offset")
                }
        except (ValueError, RecursionError) as error:
            row = {"problem": f"not valid JSON ({getattr(error, 'msg', 'too deep or too long')})"}
            position = text.find("\n", start) % (len(text) + 1)
        yield line, row
        line += text.count("\n", start, position)


def _match_columns(names: list[str]) -> dict[str, str]:
    by_plain_name = {re.sub(r"[\W_]", "", name.lower()): name for name in reversed(names)}
    return {
        field: by_plain_name[alias]
        for field, aliases in _COLUMNS.items()
        for alias in reversed(aliases)
        if alias in by_plain_name
    }


def _table_rows(path: Path, text: str) -> _Rows | None:
    """The header is the first line with a path column, which also reveals the delimiter."""
    lines = text.split("\n")
    for index, line in enumerate(lines[:_LINES_BEFORE_HEADER]):
        headers = {
            delimiter: next(csv.reader([line[:10000]], delimiter=delimiter, skipinitialspace=True))
            for delimiter in ",;\t|"
            if line and not line.startswith("#")
        }
        usable = [mark for mark, names in headers.items() if "path" in _match_columns(names)]
        if usable:
            delimiter = max(usable, key=lambda mark: len(headers[mark]))
            return _table_body(path, lines, index + 1, delimiter, headers[delimiter])
    return None


def _table_body(
    path: Path, lines: list[str], skipped: int, delimiter: str, header: list[str]
) -> _Rows:
    def rows(*, quoted: bool) -> list[tuple[int, list[str]]]:
        body = io.StringIO("\n".join(line.rstrip(" ") for line in lines[skipped:]))
        reader = csv.reader(
            body,
            delimiter=delimiter,
            quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
            skipinitialspace=True,
            strict=True,
        )
        try:
            return [(skipped + reader.line_num, cells) for cells in reader]
        except csv.Error as error:
            if quoted and delimiter in "\t|":  # As in Common Voice, whose quotes are just text.
                return rows(quoted=False)
            line = skipped + reader.line_num
            raise OptionError(f"{path}, line {line}: broken CSV ({error})") from error

    columns = {field: header.index(name) for field, name in _match_columns(header).items()}
    for line, cells in rows(quoted=True):
        filled = [cell for cell in cells if cell.strip()]
        if not filled or cells == header or (len(filled) == 1 and filled[0].startswith("#")):
            continue
        if any(cell.strip() for cell in cells[len(header) :]):
            problem = f"more cells than the header has; put quotes around text with {delimiter!r}"
            yield line, {"problem": problem}
        else:
            yield line, {field: cells[i] for field, i in columns.items() if i < len(cells)}


def _kaldi_rows(path: Path, text: str) -> _Rows:
    def pairs(text: str) -> Iterator[tuple[int, str, str]]:
        for line, entry in _lines(text):
            key, *value = entry.split(maxsplit=1)
            yield line, key, "".join(value)

    def beside(name: str) -> dict[str, str]:
        file = path.with_name(name)
        return {key: value for _, key, value in pairs(read_text(file))} if file.is_file() else {}

    texts, speakers = beside("text"), beside("utt2spk")
    for line, key, audio in pairs(text):
        if audio.endswith("|"):
            yield line, {"problem": f"{key} is a command, which is never run; give the file's path"}
        else:
            audio = audio.strip('"')
            yield (
                line,
                {"path": audio, "id": key, "text": texts.get(key), "speaker": speakers.get(key)},
            )


def _recording(row: Mapping[str, object], manifest: Path, line: int) -> Recording:
    def cell(name: str) -> str | None:
        value = row.get(name)
        return None if value is None else " ".join(str(value).split())

    audio, problem = row.get("path"), row.get("problem")
    if not problem and (not isinstance(audio, str) or not audio.strip() or "\0" in audio):
        problem = "no 'path' to a recording"
    elif row.get("offset"):
        problem = "'offset' is not supported; give each part a file of its own"
    elif "://" in str(audio):
        problem = f"{audio} is an address; download it first"
    if problem:
        return Recording(manifest, problem=f"{manifest}, line {line}: {problem}")
    return Recording(
        _locate(str(audio).strip(), manifest.parent),
        cell("text"),
        cell("id") or None,
        _seconds(cell("duration")),
        cell("speaker") or None,
    )


def _locate(written: str, folder: Path) -> Path:
    portable = os.path.expanduser(written.replace("\\", "/"))  # noqa: PTH111
    # Common Voice keeps its recordings in clips/, and Kaldi's paths start where it is run.
    places = (folder / written, folder / portable, folder / "clips" / portable, Path(portable))
    return next((place for place in places if os.path.exists(place)), places[1])  # noqa: PTH110


def _seconds(cell: str | None) -> float | None:
    """A duration is only a hint, so one that is not a plain number counts as missing."""
    try:
        seconds = float((cell or "").replace(",", "."))
    except ValueError:
        return None
    return seconds if math.isfinite(seconds) and seconds >= 0 else None
