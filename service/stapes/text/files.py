"""The one reader of the text files that users write: manifests, word lists and settings."""

import csv
import math
import os
import re
from pathlib import Path

from stapes.errors import OptionError

# In order of preference: bytes that are valid UTF-8 are valid Windows-1252 too, by accident.
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
# What UTF-8's accents, quotes and byte-order mark look like when read as Windows-1252.
_GARBLED = re.compile(
    rb"[\xc2-\xc5][\x80-\xbf]|\xe2[\x80-\x84]|([\xc6-\xef][\x80-\xbf]{1,2}){3}|^\xef\xbb"
)


def read_text(path: str | os.PathLike[str]) -> str:
    """UTF-8, UTF-16 with a byte-order mark, or Windows-1252. Lines end in a newline."""
    from charset_normalizer import from_bytes

    try:
        data = Path(path).read_bytes()
    except OSError as error:
        raise OptionError(f"{path}: {error.strerror}") from error
    # No threshold: lists of names, keys and symbols do not look like any language.
    readings = from_bytes(data, cp_isolation=_ENCODINGS, threshold=math.inf)
    reading = min(readings, key=lambda one: _ENCODINGS.index(one.encoding), default=None)
    if reading is not None and "\0" in str(reading):
        raise OptionError(f"{path} is not a text file; save it as UTF-8 text or CSV")
    if reading is None or (reading.encoding == "cp1252" and _GARBLED.search(data)):
        raise OptionError(f"{path} mixes text encodings, or has an unknown one; save it as UTF-8")
    return str(reading).replace("\r\n", "\n").replace("\r", "\n").removesuffix("\x1a")


def read_phrases(path: str | os.PathLike[str]) -> list[str]:
    """One phrase a line, without blank lines, `#` comments and a spreadsheet's quotes."""
    phrases = []
    for line in read_text(path).split("\n"):
        line = line.strip().rstrip(",;\t ")
        if len(line) > 1 and line[0] == line[-1] == '"':
            line = ",".join(next(csv.reader([line])))
        line = re.sub(r"\t+(?=[\d.]+$)", ": ", line)  # a column of boosts
        if line.strip() and not line.startswith("#"):
            phrases.append(" ".join(line.split()))
    return phrases
