"""The one reader of the text files that users write: manifests, word lists and settings."""

import csv
import logging
import os
import re
from pathlib import Path

from stapes.errors import OptionError

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
# Half the library's usual tolerance for odd characters, so it refuses more mixed encodings.
_MOST_MESS = 0.1

_log = logging.getLogger("stapes")


def read_text(path: str | os.PathLike[str]) -> str:
    """UTF-8, UTF-16 with a byte-order mark, or Windows-1252. Lines end in a newline."""
    from charset_normalizer import from_bytes

    try:
        data = Path(path).read_bytes()
    except OSError as error:
        raise OptionError(f"{path}: {error.strerror}") from error
    reading = from_bytes(
        data, cp_isolation=_ENCODINGS, threshold=_MOST_MESS, preemptive_behaviour=False
    ).best()
    if reading is None:
        raise OptionError(f"{path} mixes text encodings, or has an unknown one; save it as UTF-8")
    if "\0" in str(reading):
        raise OptionError(f"{path} is not a text file; save it as UTF-8 text or CSV")
    if reading.encoding == "cp1252":
        _log.warning("%s is read as Windows-1252; if its accents go wrong, save it as UTF-8", path)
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
