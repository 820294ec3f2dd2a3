"""English number words to digits. A number takes the time span of the words it replaces."""

import re
from collections.abc import Callable, Sequence

from text_to_num import find_numbers

from stapes.events import Word

MONTHS = (
    "january", "february", "march", "april", "may", "june", "july", "august", "september",
    "october", "november", "december",
)  # fmt: skip
_SCALES = ("hundred", "thousand", "million", "billion")
_ORDINARY_WORDS = ("first", "second")
_SEPARATING_PAUSE = 0.7

_DIGIT, _TWO_DIGITS = "(?:[0-9]|oh)", "(?:[1-9][0-9]|oh [1-9]|0[1-9])"
_AMOUNT = r"[0-9][0-9,.]*"
_HOUR, _MINUTES = "(1[0-2]|[1-9]|one)", "([1-5][0-9]|oh [1-9])"
_MONTH = "|".join(month for month in MONTHS if month not in ("may", "march"))


def _joined(digits: str) -> str:
    return digits.replace("oh", "0").replace("one", "1").replace(" ", "")


# What neighbouring numbers and units become, in order. A space in the result parts two words.
_RULES: tuple[tuple[str, Callable[[re.Match[str]], str]], ...] = (
    (
        rf"{_HOUR}(?: {_MINUTES})? ([ap])\.? ?m\.?",
        lambda m: f"{_joined(m[1])}{':' + _joined(m[2]) if m[2] else ''} {m[3].upper()}M",
    ),
    (rf"(?<=\bat )(1[0-2]|[1-9]) {_MINUTES}(?! [0-9])", lambda m: f"{m[1]}:{_joined(m[2])}"),
    (rf"(?:{_DIGIT} )*[0-9]+(?: {_DIGIT}){{3,}}|oh(?: [0-9]){{3,}}", lambda m: _joined(m[0])),
    (rf"(?<![0-9] )(1[4-9]|20) ({_TWO_DIGITS})(?! [0-9])", lambda m: _joined(m[0])),
    (rf"(?:{_MONTH}) first", lambda m: m[0].replace("first", "1st")),
    (rf"(?:{_MONTH}) second", lambda m: m[0].replace("second", "2nd")),
    (rf"({_AMOUNT}|one) per ?cent", lambda m: f"{_joined(m[1])}%"),
    (
        r"([0-9][0-9,]*|one) dollars? (?:and )?([0-9]{1,2}|one) cents?",
        lambda m: f"${_joined(m[1])}.{_joined(m[2]):0>2}",
    ),
    (rf"({_AMOUNT}|one)( [mb]illion)? dollars?", lambda m: f"${_joined(m[1])}{m[2] or ''}"),
)
_PATTERNS = [(re.compile(rf"(?<!\S)(?:{rule})(?!\S)"), write) for rule, write in _RULES]


class _SpokenWord:
    """A token, as `find_numbers` wants them."""

    def __init__(self, word: Word) -> None:
        self.word = word

    def text(self) -> str:
        return self.word.word

    def nt_separated(self, previous: "_SpokenWord") -> bool:
        return self.word.start - previous.word.end >= _SEPARATING_PAUSE

    def not_a_number_part(self) -> bool:
        # "hundreds of", "two thirds", "five o clock"
        return self.text() in ("o", "nought") or self.text().endswith("s")


def write_numbers(words: Sequence[Word]) -> list[Word]:
    written = _plain_numbers(words)
    for pattern, write in _PATTERNS:
        text = " ".join(word.word for word in written)
        if len(written) != text.count(" ") + 1:
            break  # Some word holds a space, so positions in the text do not map to words.
        for match in reversed(list(pattern.finditer(text))):
            first = text.count(" ", 0, match.start())
            last = first + match[0].count(" ") + 1
            written[first:last] = _replaced(written[first:last], write(match))
    return written


def _plain_numbers(words: Sequence[Word]) -> list[Word]:
    written = list(words)
    numbers = find_numbers([_SpokenWord(word) for word in words], "en", 0)
    counted = {i for n in numbers if not n.is_ordinal for i in range(n.start, n.end)}
    for number in reversed(numbers):
        first, last = number.start, number.end
        spoken = [word.word for word in words[first:last]]
        if len(spoken) == 1 and spoken[0] in (*_ORDINARY_WORDS, "million", "billion"):
            continue
        if spoken == ["one"] and not {first - 1, last} & counted:
            continue  # "one of them"
        if len(spoken) == 1 and number.is_ordinal and number.value < 10:
            neighbours = {word.word for word in words[max(first - 1, 0) : last + 2]}
            if not neighbours.intersection(MONTHS):
                continue  # "a third of it"
        if spoken[0] in _SCALES and first and words[first - 1].word == "a":
            first -= 1
        text = number.text
        if spoken[-1] in ("million", "billion") and text.isdigit():
            scale = 10**6 if spoken[-1] == "million" else 10**9
            text = f"{int(text) // scale:,} {spoken[-1]}"
        elif text.isdigit() and len(text) > 4 and text[0] != "0":
            text = f"{int(text):,}"
        written[first:last] = _replaced(words[first:last], text)
    return written


def _replaced(spoken: Sequence[Word], text: str) -> list[Word]:
    """`text` over the time of `spoken`. Of two words, the second stands for the last one spoken."""
    head, _, tail = text.partition(" ")
    if tail and len(spoken) > 1:
        return _replaced(spoken[:-1], head) + _replaced(spoken[-1:], tail)
    return [Word(text, spoken[0].start, spoken[-1].end, min(word.confidence for word in spoken))]
