"""Pronouncing dictionaries as users have them: CMUdict's, Kaldi's, or a spreadsheet's."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from stapes.errors import OptionError
from stapes.language.text import plain_spelling
from stapes.text.files import read_text

_COMMENT = re.compile(r"(?:^|\s)#|^;;;")
_CELLS = re.compile(r'"?(?P<word>[^\s,;"][^,;"]*?)"?\s*[,;](?!\d{3})(?P<units>.*\w.*)')
_PROBABILITY = re.compile(r"\d*\.\d+(e-?\d+)?|\de-\d+|1")
_HEADINGS = ("pronunciation", "phones", "phonemes", "units")


class Row(NamedTuple):
    line: int
    word: str  # spelt as the words of a text are
    units: list[str]


def read_rows(path: Path, *, english: bool) -> Iterator[Row]:
    lines = [_COMMENT.split(line)[0].strip() for line in read_text(path).split("\n")]
    if not any(lines):
        raise OptionError(f"{path} holds no pronunciations")
    for number, line in enumerate(lines, 1):
        if not line.strip(",;"):
            continue
        word, *units = line.split()
        if cells := _CELLS.fullmatch(line):
            word, units = cells["word"], re.findall(r'[^\s,;"]+', cells["units"])
        if len(word.split()) > 1:
            raise OptionError(f"{path}, line {number}: give each word of {word!r} its own line")
        if number == 1 and " ".join(units).lower() in _HEADINGS:
            continue
        while len(units) > 1 and _PROBABILITY.fullmatch(units[0]) and not word[0].isdigit():
            del units[0]  # lexiconp.txt has one, and lexiconp_silprob.txt four
        yield Row(
            number, plain_spelling(re.sub(r"(?<=.)\(\d+\)$", "", word), english=english), units
        )
