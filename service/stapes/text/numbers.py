"""English number words to digits. A number takes the time span of the words it replaces.

Numbers that follow each other are judged together, as a run: they may be a phone number, a
year, a time, a price or a list. A wrong number is worse than an unformatted one, so a run that
can be read in two ways keeps its words.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

from stapes.events import Word
from stapes.text.number_words import DECADES, ORDINALS, SCALES, Number, NumberReader


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


MONTHS = _words(
    "january february march april may june july august september october november december"
)
_SEPARATING_PAUSE = 0.7
_MARKS = ".,;:!?"

_LARGE_SCALES = _words("million billion trillion")
_UNITS = _words("percent per dollar dollars")
_MEASURES = _UNITS | _words(
    "people men women children times seconds minutes hours days weeks months years cents bucks "
    "pounds euros degrees feet inches yards miles meters metres kilometers kilos grams points"
)
_FRACTIONS = {f"{word}s" for word in ORDINALS if word != "second"} | {"quarters", "halves"}
_LABELS = _words("press dial extension option room number flight gate route line chapter page")
_ACCOUNTS = _words("account card code id order pin policy reference confirmation serial password")
_BEFORE_DIGITS = (
    _LABELS | _ACCOUNTS | _words("phone call zip postcode social dash digits ends ending")
)
_LINKS = _words("is was it's that's me us at on in with back")
_BEFORE_YEARS = MONTHS | _words("in since by until till from to of year fiscal before after")
_BEFORE_PRONOUN = _words("no the this that which any every each some another other last next")
_AFTER_ORDINALS = _words("of century floor street avenue birthday anniversary edition")
_NORTH_AMERICAN = re.compile(r"(1?)([2-9]\d\d)([2-9]\d\d)(\d{4})")

Run = Sequence[Number]


class _Written(NamedTuple):
    """What takes the place of the words from `start` up to `end`."""

    start: int
    end: int
    text: str


def write_numbers(words: Sequence[Word]) -> list[Word]:
    result, done = [], 0
    for start, end, text in _Sentence(words).written():
        last = words[end - 1].word
        marks = "" if last.lower().endswith(".m.") else last[len(last.rstrip(_MARKS)) :]
        result += [*words[done:start], *_replaced(words[start:end], text + marks)]
        done = end
    return [*result, *words[done:]]


def _replaced(spoken: Sequence[Word], text: str) -> list[Word]:
    """`text` over the time of `spoken`. Of two words, the second stands for the last one spoken."""
    head, _, tail = text.partition(" ")
    if tail and len(spoken) > 1:
        return _replaced(spoken[:-1], head) + _replaced(spoken[-1:], tail)
    confidence = min(word.confidence for word in spoken)
    return [replace(spoken[0], word=text, end=spoken[-1].end, confidence=confidence)]


class _Sentence:
    def __init__(self, words: Sequence[Word]) -> None:
        self._given = [word.word for word in words]
        self._words = [word.lower().rstrip(_MARKS) for word in self._given]
        self._marks = {i + 1 for i, word in enumerate(self._given) if word.endswith(tuple(_MARKS))}
        pauses = {
            i + 1
            for i, (before, after) in enumerate(pairwise(words))
            if after.start - before.end >= _SEPARATING_PAUSE
        }
        self._runs: list[list[Number]] = []
        for number in NumberReader(self._words, self._marks | pauses).numbers():
            last = self._runs[-1][-1] if self._runs else None
            follows = last and last.end == number.start and not last.is_ordinal
            if follows and number.start not in self._marks:
                self._runs[-1].append(number)
            else:
                self._runs.append([number])

    def written(self) -> list[_Written]:
        written: list[_Written] = []
        runs, index = self._runs, 0
        while index < len(runs):
            run, following = runs[index], runs[index + 1 : index + 2]
            other = following[0] if following else []
            gap = self._words[run[-1].end : other[0].start] if other else None
            if other and self._marks.intersection(range(run[-1].end, other[0].start + 1)):
                gap = None
            pair = None if gap is None else self._pair(run, " ".join(gap), other)
            written += self._run(self._trimmed(run)) if pair is None else pair
            index += 1 if pair is None else 2
        return written

    def _before(self, place: int) -> str:
        return self._words[place - 1] if place > 0 and place not in self._marks else ""

    def _after(self, place: int) -> str:
        """The word at `place`, if it goes on from the one before."""
        return self._words[place] if place < len(self._words) and place not in self._marks else ""

    def _cue(self, run: Run) -> set[str]:
        """The two words that introduce a run, as in "my account number is"."""
        place = run[0].start
        while self._before(place) in _LINKS:
            place -= 1
        word = self._before(place)
        return {word, self._before(place - 1)} if word == "number" else {word}

    def _is_plain(self, run: Run) -> bool:
        """Not a name such as "Seven Eleven", nor the end of "point five" or "a few hundred"."""
        places = range(max(run[0].start, 1), run[-1].end)
        is_name = any(self._given[i].istitle() and i not in self._marks for i in places)
        has_doubt = any(number.is_doubtful for number in run)
        before = self._before(run[0].start)
        goes_on = before == "and" and self._before(run[0].start - 1) in SCALES
        is_tail = goes_on and self._before(run[0].start - 2) in ("few", "several", "couple", "")
        return not (is_name or has_doubt or is_tail or before in ("point", "half"))

    def _pair(self, first: Run, gap: str, second: Run) -> list[_Written] | None:
        """Two runs that make one number, or that must be written alike."""
        one, other, end = first[-1], second[0], second[-1].end
        if gap == "point":
            return self._decimal(first, second)
        if len(first) > 1 or len(second) > 1 or one.is_ordinal or other.is_ordinal:
            return None
        if re.fullmatch("dollars?( and)?", gap) and other.value < 100 and self._is_plain(first):
            has_cents = self._after(end) in ("cent", "cents")
            if has_cents or (gap == "dollars" and other.value >= 10 and not self._after(end)):
                return [_Written(one.start, end + has_cents, f"${_grouped(one)}.{other.value:02}")]
        if gap in ("or", "to", "and") and one.scale == 1:
            if other.scale in (100, 1000) and other.value > one.value * other.scale > 0:
                return []  # "two or three hundred"
            if self._words[one.start] == "one" and self._is_plain(first):
                if self._after(end) in _UNITS or other.scale > 1000:
                    return [_Written(one.start, one.end, "1"), *self._run(second)]
                return [] if other.value <= 10 else None  # "one or two"
            if other.value == 1 and one.value <= 10 and self._after(end) not in _UNITS:
                return []
        return None

    def _decimal(self, whole: Run, fraction: Run) -> list[_Written] | None:
        start, last = whole[0].start, fraction[-1]
        end, scale = last.end, self._words[last.end - 1]
        if last.end - last.start == 2 and scale in SCALES and scale != "hundred":
            digits = str(last.value // SCALES[scale])
            fraction = [*fraction[:-1], replace(last, digits=digits, scale=1)]
        else:
            scale = ""
        is_idiom = self._words[max(start - 1, 0) : whole[-1].end] == ["at", "one"]
        if (
            not self._is_plain(whole)
            or self._after(end) == "point"
            or (is_idiom and not scale and self._after(end) not in _UNITS)
            or (len(whole) > 1 and not all(number.is_digit for number in whole))
            or any(n.is_ordinal or n.is_doubtful for n in (*whole, *fraction))
            or any(n.scale > 1 or (len(fraction) > 1 and n.value > 9) for n in fraction)
        ):
            return []
        text = f"{_grouped(whole[0]) if len(whole) == 1 else _digits(whole)}.{_digits(fraction)}"
        return [self._with_unit(start, end, f"{text} {scale}".strip())]

    def _trimmed(self, run: Run) -> Run:
        """Without words at its ends that only look like digits: "oh", "this one", "double"."""
        said = [self._words[number.start] for number in run]
        is_alone = run[0].start == 0 and run[-1].end == len(self._words)
        if all(word in ("oh", "o") for word in said) and len(run) < 3:
            return run if len(run) > 1 and self._cue(run) & _BEFORE_DIGITS else []
        starts_like_prose = len(run) == 2 and said[0] in ("oh", "o", "one") and not run[1].is_digit
        if len(_digits(run)) > 2 and not starts_like_prose:
            return run
        if is_alone or self._cue(run) & _BEFORE_DIGITS:
            return run
        if said[0] == "one" and run[0].value == 1 and self._before(run[0].start) in _BEFORE_PRONOUN:
            return run[1:]
        return [
            number
            for number, word in zip(run, said, strict=True)
            if word not in ("oh", "o") and not (number.is_digit and number.end - number.start > 1)
        ]

    def _run(self, run: Run) -> list[_Written]:
        if not run or not self._is_plain(run):
            return []
        start, end = run[0].start, run[-1].end
        if self._after(end) in _FRACTIONS:
            return []
        if run[-1].is_ordinal:
            return self._ordinal(run)
        if self._after(end) in DECADES and len(run) == 1 and 13 <= run[0].value <= 20:
            return [_Written(start, end + 1, f"{run[0].value}{DECADES[self._after(end)]:02}s")]
        if time := self._time(run):
            return [time]
        if len(run) == 1:
            return self._single(run[0])
        if self._after(end) == "dollars" and not all(number.scale > 1 for number in run):
            return [_Written(start, end + 1, price)] if (price := _price(run)) else []
        return self._dates(run) or self._several(run)

    def _single(self, number: Number) -> list[_Written]:
        start, end = number.start, number.end
        said, before, after = self._words[start:end], self._before(start), self._after(end)
        if said == ["one"] and after not in (*_UNITS, "o'clock"):
            is_label = before in _LABELS and after not in ("of", "more")
            return [_Written(start, end, "1")] if is_label else []
        text = _grouped(number)
        if said[-1] in _LARGE_SCALES and number.scale == SCALES[said[-1]]:
            if said[0] == "a" and len(said) == 2:
                return []
            text = f"{number.value // number.scale} {said[-1]}"
        return [self._with_unit(start, end, text)]

    def _with_unit(self, start: int, end: int, text: str) -> _Written:
        unit = self._after(end)
        if unit in ("dollar", "dollars"):
            return _Written(start, end + 1, f"${text}")
        if " " not in text and (
            unit == "percent" or (unit, self._after(end + 1)) == ("per", "cent")
        ):
            return _Written(start, end + (1 if unit == "percent" else 2), f"{text}%")
        return _Written(start, end, text)

    def _ordinal(self, run: Run) -> list[_Written]:
        *others, number = run
        start, end, value = number.start, number.end, number.value
        before, after = self._before(start), self._after(end)
        is_duration = self._before(run[0].start) in ("a", "an") and after not in ("", "of")
        if self._words[start:end] == ["second"] and others:
            if len(others) == 1 and is_duration and others[0].value > 1:
                return [_Written(others[0].start, end, f"{others[0].digits}-second")]
            return []
        if others:
            return []  # "one third"
        is_date = before in MONTHS or (after == "of" and self._after(end + 1) in MONTHS)
        if self._words[end - 1] == "second" and value > 2 and not is_date:
            if is_duration:
                return [_Written(start, end, f"{value - 2}-second")]
            if after not in _AFTER_ORDINALS and (after or before != "the"):
                return []
        if value < 10 and (not is_date or (value < 3 and before in ("may", "march"))):
            return []
        if before == "a" and end - start == 1:
            return []  # "a tenth of it"
        ending = {1: "st", 2: "nd", 3: "rd"}.get(0 if 10 < value % 100 < 14 else value % 10, "th")
        return [_Written(start, end, _grouped(number) + ending)]

    def _time(self, run: Run) -> _Written | None:
        hour, minutes, end = run[0], _digits(run[1:]), run[-1].end
        has_minutes = re.fullmatch(r"[0-5]\d", minutes) and (len(run) == 2 or minutes[0] == "0")
        if not 1 <= hour.value <= 12 or (minutes and not has_minutes):
            return None
        text = f"{hour.value}:{minutes}" if minutes else str(hour.value)
        first, second = self._after(end), "".join(self._words[end + 1 : end + 2])
        if first in ("a", "p") and second == "m":
            return _Written(hour.start, end + 2, f"{text} {first.upper()}M")
        if first in ("am", "pm", "a.m", "p.m") and (first, second) != ("am", "i"):
            return _Written(hour.start, end + 1, f"{text} {first[0].upper()}M")
        if minutes and self._before(hour.start) == "at" and first not in {*_MEASURES, "year"}:
            return _Written(hour.start, end, text)
        return None

    def _dates(self, run: Run) -> list[_Written]:
        """Years, perhaps after the day of a month."""
        has_day = len(run) == 3 and self._before(run[0].start) in MONTHS and 0 < run[0].value < 32
        halves, after = run[has_day:], self._after(run[-1].end)
        if (
            len(halves) % 2
            or after in _MEASURES
            or (len(run) > 3 and self._cue(run) & _BEFORE_DIGITS)
        ):
            return []
        written = [_Written(run[0].start, run[0].end, f"{run[0].digits},")] if has_day else []
        for century, year in zip(halves[::2], halves[1::2], strict=True):
            if not (14 <= century.value <= 20 and 10 <= year.value <= 99) or year.is_digit:
                return []
            is_estimate = year.value == century.value + 1 < 21 or (
                year.value in (20, 30) and year.value > century.value
            )  # "fifteen twenty cars"
            if is_estimate and not has_day and self._before(run[0].start) not in _BEFORE_YEARS:
                return []
            written.append(_Written(century.start, year.end, century.digits + year.digits))
        return written

    def _several(self, run: Run) -> list[_Written]:
        """A string of digits, or else numbers that stay apart."""
        start, end, cue = run[0].start, run[-1].end, self._cue(run)
        is_measured = self._after(end) in _MEASURES
        all_scaled = all(number.scale > 1 for number in run)
        digits = _digits(run)
        is_announced = bool(cue & _BEFORE_DIGITS)
        if len(run) == 2 and self._after(end).endswith("s"):
            is_announced = False  # "number one two things"
        if not all_scaled and any(number.digits_if_split for number in run[:-1]):
            if not (digits := _with_area_code(run)):
                return []
        elif all_scaled or not _is_digit_string(run, is_measured, is_announced):
            if _may_be_one_amount(run, is_measured and self._after(end) != "dollar"):
                return []
            is_list = all_scaled or (_rises(run) and (is_measured or len(run) > 2))
            comma = "," if is_list and self._after(end) != "dollar" else ""
            apart = [_Written(n.start, n.end, _grouped(n) + comma) for n in run[:-1]]
            if any(number.scale > 1000 for number in run[:-1]):
                apart = [w._replace(text=w.text + comma) for n in run[:-1] for w in self._single(n)]
            return apart + (self._single(run[-1]) or [_Written(run[-1].start, end, "1")])
        if digits == "1800" and run[-1].scale > 1:
            digits = "1-800"
        phone = _NORTH_AMERICAN.fullmatch(digits)
        if phone and not cue & _ACCOUNTS:
            digits = "-".join(filter(None, phone.groups()))
        return [_Written(start, end, digits)]


def _digits(run: Run) -> str:
    return "".join(number.digits for number in run)


def _grouped(number: Number) -> str:
    return f"{number.value:,}" if number.value > 9999 and not number.is_digit else number.digits


def _rises(run: Run) -> bool:
    return all(0 < before.value < after.value for before, after in pairwise(run))


def _is_digit_string(run: Run, is_measured: bool, is_announced: bool) -> bool:
    if any(number.scale > 1000 for number in run):
        return False
    all_digits = all(number.is_digit for number in run)
    has_zero = any(number.value == 0 for number in run[:-1])
    if is_measured:  # "two three four days"
        return len(run) > 2 and has_zero and all(number.scale == 1 for number in run)
    if is_announced or (all_digits and len(_digits(run)) > 2):
        return True
    if _rises(run):  # counting
        return _digits(run) == "1800"
    return has_zero or len(_digits(run)) >= 7 or (len(run) > 3 and run[0].is_digit)


def _may_be_one_amount(run: Run, is_measured: bool) -> bool:
    """Like "thirty forty thousand", "one eighty degrees" or "top ten twenty twenty four"."""
    first, last = run[-2:]
    if first.scale == 1 and last.scale > 1:
        return last.value > first.value * last.scale
    if len(run) == 2:
        return is_measured and first.is_digit and last.scale == 1 and last.value > 12
    return len(run) == 3 and first.value in (19, 20) and last.value > 20 and last.value % 10 > 0


def _with_area_code(run: Run) -> str:
    """A phone number's length tells whether "eight hundred five" in it is 805, or 800 and 5."""
    has_one = run[0].value == 1
    code, rest = run[has_one], run[has_one + 1 :]
    if not code.digits_if_split or any(number.digits_if_split for number in rest[:-1]):
        return ""
    digits = code.digits_if_split + _digits(rest)
    if code.value // 100 in (8, 9) and (len(digits) == 10 or (has_one and len(digits) < 8)):
        return "1" * has_one + digits
    return _digits(run) if _NORTH_AMERICAN.fullmatch(_digits(run)) else ""


def _price(run: Run) -> str:
    """Of "forty nine ninety nine dollars", but not "twenty thirty" or "two fifty dollars"."""
    whole, cents = run[0].value, run[-1].value
    if len(run) > 2 or whole > 99 or not 10 <= cents <= 99 or run[-1].is_digit:
        return ""
    is_estimate = 0 < cents - whole <= 10 or (whole % 5 == 0 and cents % 5 == 0)
    is_price = cents in (95, 99) or whole >= 10
    return f"${whole}.{cents}" if is_price and not is_estimate else ""
