"""Numbers in English text, as they are read aloud."""

from __future__ import annotations

import re

_SMALL = (  # noqa: SIM905
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen "
    "fifteen sixteen seventeen eighteen nineteen"
).split()
_TENS = ("", "", "twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety")
_SCALES = ((10**9, "billion"), (10**6, "million"), (1000, "thousand"), (100, "hundred"))
_ORDINALS = {
    "one": "first",
    "two": "second",
    "three": "third",
    "five": "fifth",
    "eight": "eighth",
    "nine": "ninth",
    "twelve": "twelfth",
}
_CURRENCIES = {"$": "dollar", "£": "pound", "€": "euro"}
_MONTH = "January|February|March|April|May|June|July|August|September|October|November|December"

_NUMBER = re.compile(
    r"(?P<whole>\d{1,3}(?:,\d{3})+(?!\d)|\d+)"
    r"(?:\.(?P<fraction>\d+)|:(?P<minutes>[0-5]\d)(?!\d)|(?P<ending>st|nd|rd|th|'?s)\b)?",
    re.ASCII,
)
_MONEY = re.compile(r"([$£€])(\d+(?:[.,]\d+)*(?: (?:thousand|[mb]illion|trillion))?)")
_SHORT_SCALES = {"k": "thousand", "m": "million", "b": "billion", "bn": "billion"}
_SHORT_MONEY = re.compile(r"([$£€]\d+(?:[.,]\d+)*)(k|m|bn?)\b", re.IGNORECASE)
_DATE = re.compile(rf" (?:({_MONTH}) ([1-3]?\d)\b(?![.,:]\d)|([1-3]?\d) ({_MONTH})\b)")


def mark_dates_and_money(text: str) -> str:
    """Rewrite what is read in another order or form than its parts are alone."""
    text = _SHORT_MONEY.sub(lambda m: f"{m[1]} {_SHORT_SCALES[m[2].lower()]}", text)
    text = _MONEY.sub(lambda m: f"{m[2]} {_CURRENCIES[m[1]]}{'' if m[2] == '1' else 's'}", text)
    return _DATE.sub(lambda m: f" {m[1]} {m[2]}th" if m[1] else f" {m[3]}th of {m[4]}", text)


def spell_numbers(text: str) -> str:
    return _NUMBER.sub(lambda match: f" {' '.join(_read(match))} ", text)


def _read(match: re.Match[str]) -> list[str]:
    written, ending = match["whole"], match["ending"]
    digits = written.replace(",", "")
    if len(digits) > 12 or (len(written) > 6 and written == digits):
        return _digits(digits)
    value = int(digits)
    if match["minutes"]:
        return _cardinal(value) + _second_pair(int(match["minutes"]), "o'clock")
    if match["fraction"]:
        return [*_cardinal(value), "point", *_digits(match["fraction"])]
    if ending in ("st", "nd", "rd", "th"):
        *head, last = _cardinal(value)
        return [*head, _ORDINALS.get(last) or re.sub("y$", "ie", last) + "th"]
    if digits[0] == "0":
        words = _digits(digits)
    elif written == digits and (1010 <= value < 2000 or 2010 <= value < 2100):
        words = _cardinal(value // 100) + _second_pair(value % 100, "hundred")
    else:
        words = _cardinal(value)
    if ending:
        words[-1] = "sixes" if words[-1] == "six" else re.sub("y$", "ie", words[-1]) + "s"
    return words


def _digits(digits: str) -> list[str]:
    return [_SMALL[int(digit)] for digit in digits]


def _second_pair(value: int, if_zero: str) -> list[str]:
    """The end of a year or a time of day."""
    if value == 0:
        return [if_zero]
    return ["oh", _SMALL[value]] if value < 10 else _cardinal(value)


def _cardinal(value: int) -> list[str]:
    for scale, name in _SCALES:
        if value >= scale:
            count, rest = divmod(value, scale)
            return [*_cardinal(count), name, *(_cardinal(rest) if rest else [])]
    if value < 20:
        return [_SMALL[value]]
    return [_TENS[value // 10], *(_cardinal(value % 10) if value % 10 else [])]
