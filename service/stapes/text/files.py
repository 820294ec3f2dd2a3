"""The one reader of the text files that users write: manifests, word lists and settings."""

import codecs
import csv
import os
from pathlib import Path

from stapes.errors import OptionError


def read_text(path: str | os.PathLike[str]) -> str:
    """UTF-8, or UTF-16 with a byte-order mark, or else Windows-1252. Lines end in a newline."""
    try:
        data = Path(path).read_bytes()
    except OSError as error:
        raise OptionError(f"{path}: {error.strerror}") from error
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if is_utf16 else "utf-8-sig")
    except UnicodeDecodeError:
        text = data.decode("cp1252", errors="replace")
    if "\0" in text:
        raise OptionError(f"{path} is not a text file; save it as UTF-8 text or CSV")
    return text.replace("\r\n", "\n").replace("\r", "\n").removesuffix("\x1a")


def read_phrases(path: str | os.PathLike[str]) -> list[str]:
    """One phrase a line, without blank lines, `#` comments and a spreadsheet's quotes."""
    phrases = []
    for line in read_text(path).split("\n"):
        line = line.strip().rstrip(",;\t ")
        if len(line) > 1 and line[0] == line[-1] == '"':
            line = ",".join(next(csv.reader([line])))
        if line.strip() and not line.startswith("#"):
            phrases.append(" ".join(line.split()))
    return phrases
