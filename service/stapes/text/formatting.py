"""What rules can settle in written English: digits, and the capitals that never vary."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from stapes.events import Word
from stapes.text.numbers import MONTHS, write_numbers

_PAUSE_BETWEEN_NUMBERS = 0.8  # no number is read across one this long

_DAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_ALSO_ORDINARY = ("march", "may", "august")
_CAPITALISED = {"i", "mr", "mrs", *_DAYS, *MONTHS}.difference(_ALSO_ORDINARY)


def ends_sentence(text: str) -> bool:
    return text.rstrip("\"'\u201d\u2019)").endswith((".", "?", "!", "\u2026"))


def capitalised(text: str) -> str:
    """A hotword keeps the spelling that it was given: "iPhone"."""
    return text[:1].upper() + text[1:] if text.islower() else text


def written_words(spoken: Sequence[Word], *, opens: bool = False) -> list[Word]:
    """`opens` says that the first word starts a sentence."""
    if len(spoken) > 1 and all(word.word.isupper() for word in spoken):
        spoken = [replace(word, word=word.word.lower()) for word in spoken]
    gaps = (after.start - before.end for before, after in pairwise(spoken))
    cuts = [0, *(i for i, gap in enumerate(gaps, 1) if gap >= _PAUSE_BETWEEN_NUMBERS), len(spoken)]
    words = [word for start, end in pairwise(cuts) for word in write_numbers(spoken[start:end])]
    texts = [word.word for word in words]
    for i, text in enumerate(texts):
        is_date = text in _ALSO_ORDINARY and _is_in_date(texts, i)
        if text == "ok":
            words[i] = replace(words[i], word="OK")
        elif is_date or text.partition("'")[0] in _CAPITALISED or (opens and i == 0):
            words[i] = replace(words[i], word=capitalised(text))
    return words


def _is_in_date(texts: list[str], index: int) -> bool:
    before, after = texts[max(index - 2, 0) : index], "".join(texts[index + 1 : index + 2])
    follows_day = len(before) == 2 and before[0][:1].isdigit() and before[1] == "of"
    return follows_day or (after[:1].isdigit() and len(after) > 2)
