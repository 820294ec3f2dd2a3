"""Takes from Whisper's words what the first pass shows was not said, and puts back what it shows
was. Whisper is usually right, so each rule asks for good evidence."""

from collections.abc import Sequence
from dataclasses import replace

from rapidfuzz.distance import LCSseq

from stapes.enrich.refine.alignment import key_of, letters
from stapes.events import Word, mean_confidence
from stapes.text.formatting import ends_sentence
from stapes.text.numbers import write_numbers

_DIGITS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
_SAME = {"ok": "okay", "oh": "0", **{name: str(digit) for digit, name in enumerate(_DIGITS)}}
_HESITATIONS = {"ah", "eh", "er", "erm", "hm", "hmm", "mm", "oh", "uh", "um"}
_MARKS = ".,?!;:"
_ENDLESS = 4  # copies that are a loop even with no first pass to count them
# The first pass's least confidence, and Whisper's greatest, at which the first pass's words stay.
_SURE, _UNSURE = 0.9, 0.5
_UNSURE_OF_NUMBER = 0.9
# They also stay if their mean is this high, and so far above that of Whisper's words.
_FAIRLY_SURE, _CLEAR_LEAD = 0.8, 0.15


def without_echo(words: Sequence[Word], first: Sequence[Word]) -> Sequence[Word]:
    """Whisper may say its last phrase again, once or for ever. A copy stays only if the first pass
    heard it too."""
    keys = [key_of(word.word) for word in words]
    for length in range(1, len(keys) // 2 + 1):
        start = len(keys) - length
        while start and keys[start - 1] == keys[start - 1 + length]:
            start -= 1
        if len(keys) - start >= (2 if first else _ENDLESS) * length:
            break
    else:
        return words
    heard = _units(first)

    def matched(count: int) -> int:
        return LCSseq.similarity(_units(words[:count]), heard)

    end, needed = start + length, max(len(_units(words[start : start + length])) / 2, 1)
    while end < len(words) and matched(end + length) - matched(end) >= needed:
        end += length
    if end >= len(words):
        return words
    return [*words[: end - 1], _ending_as(words[end - 1], words[-1])]


def with_sure_words(words: Sequence[Word], first: Sequence[Word]) -> list[Word]:
    """Words that the first pass is sure of stay, where Whisper doubts its own or has none."""
    opens = [True, *(ends_sentence(word.word) for word in first)]
    heard = write_numbers([_bare(_within_sentence(word, opens[i])) for i, word in enumerate(first)])
    heard = [word for word in heard if not only_hesitates([word])]
    words = list(words)
    merged: list[Word] = []
    done = done_heard = 0
    for block in LCSseq.editops(_keys(heard), _keys(words)).as_matching_blocks():
        ours, theirs = heard[done_heard : block.a], words[done : block.b]
        if theirs:
            merged += _in_place_of(ours, theirs, merged) if _outweigh(ours, theirs) else theirs
        elif _were_dropped(ours, [*merged[-1:], *words[block.b :][:1]]):
            if not merged and words:
                merged = _in_place_of(ours, [_bare(words[0])], merged)
                words[0] = _within_sentence(words[0])
            elif merged and (not block.size or ends_sentence(merged[-1].word)):
                *written, last = ours
                merged[-1:] = [_bare(merged[-1]), *written, _ending_as(last, merged[-1])]
            else:
                merged += ours
        done, done_heard = block.b + block.size, block.a + block.size
        for own, word in zip(heard[block.a : done_heard], words[block.b : done], strict=True):
            merged += _in_place_of([own], [word], merged) if _is_long_number([own]) else [word]
    return merged


def has_more(words: Sequence[Word], first: Sequence[Word]) -> bool:
    return len(_units(words)) > len(_units(first))


def only_hesitates(first: Sequence[Word]) -> bool:
    return all(key_of(word.word) in _HESITATIONS for word in first)


def _outweigh(ours: Sequence[Word], theirs: Sequence[Word]) -> bool:
    our_units, their_units = _units(ours), _units(theirs)
    if our_units == their_units:
        return _is_long_number(ours)
    # Whisper may have heard what the first pass missed.
    if not ours or len(their_units) > len(our_units) + 1:
        return False
    if mean_confidence(ours) > max(_FAIRLY_SURE, mean_confidence(theirs) + _CLEAR_LEAD):
        return True
    is_number = any(unit.isdigit() for unit in our_units)
    return _least(ours) >= _SURE and _least(theirs) < (_UNSURE_OF_NUMBER if is_number else _UNSURE)


def _were_dropped(ours: Sequence[Word], neighbours: Sequence[Word]) -> bool:
    """Whisper rightly leaves out a stammer, but a digit that is said twice is not one."""
    is_stammer = any(key in _keys(neighbours) and not key.isdigit() for key in _keys(ours))
    return bool(ours) and _least(ours) >= _SURE and not is_stammer


def _is_long_number(ours: Sequence[Word]) -> bool:
    """Whisper guesses at how to write one: "421-886-0", or "1,006" for four digits."""
    return len(ours) == 1 and sum(map(str.isdigit, ours[0].word)) > 2 and _least(ours) >= _SURE


def _in_place_of(
    ours: Sequence[Word], theirs: Sequence[Word], before: Sequence[Word]
) -> list[Word]:
    words = list(ours)
    if theirs[0].word[:1].isupper() and (not before or ends_sentence(before[-1].word)):
        words[0] = replace(words[0], word=words[0].word[:1].upper() + words[0].word[1:])
    return [*words[:-1], _ending_as(words[-1], theirs[-1])]


def _within_sentence(word: Word, opened_one: bool = True) -> Word:
    if word.word.lower().rstrip(_MARKS).split("'")[0] == "i":
        return replace(word, word=word.word.capitalize())
    is_title = opened_one and word.word == word.word.capitalize()
    return replace(word, word=word.word.lower()) if is_title else word


def _bare(word: Word) -> Word:
    return replace(word, word=word.word.rstrip(_MARKS))


def _ending_as(word: Word, other: Word) -> Word:
    marks = other.word[len(other.word.rstrip(_MARKS)) :]
    return replace(word, word=word.word.rstrip(_MARKS) + marks) if marks else word


def _keys(words: Sequence[Word]) -> list[str]:
    return [_SAME.get(key := key_of(word.word), key) for word in words]


def _units(words: Sequence[Word]) -> list[str]:
    """Words, and single digits, however the numbers were written."""
    bare = write_numbers([replace(word, word=letters([word])) for word in words if letters([word])])
    return [unit for key in _keys(bare) for unit in (key if key.isdigit() else [key])]


def _least(words: Sequence[Word]) -> float:
    return min(word.confidence for word in words)
