"""When not to believe Whisper. A poor first pass must not veto a good rewrite, so mere
disagreement never does: it takes a sign from Whisper itself, or from the amount of text."""

from collections.abc import Sequence
from enum import Enum
from itertools import groupby, pairwise

from stapes.enrich.refine.alignment import letters, similarity
from stapes.enrich.refine.whisper import Reading
from stapes.events import Word, mean_confidence
from stapes.text.numbers import write_numbers

_UNRELATED = 0.4  # Two unrelated English sentences share about this much of their letters.
_WORTH_A_CAREFUL_READING = 0.6
_NO_SPEECH = 0.5
_GUESSING = 0.3
_REPEATS = 4
_FASTEST_LETTERS_PER_SECOND = 28
_STRAY_WORDS = 2
_SURE, _HALF_SURE = 0.8, 0.5


class Verdict(Enum):
    GOOD = "good"
    NOISE = "noise"
    BAD = "bad"


def judge(
    words: Sequence[Word], first: Sequence[Word], seconds: float, reading: Reading
) -> Verdict:
    """`words` are the part of `reading` that lies in one utterance's `seconds` of audio."""
    written, heard = len(letters(words)), len(letters(write_numbers(first)))
    if reading.is_quick and _is_doubtful(words, written, heard):
        return Verdict.BAD
    is_stray = len(first) <= _STRAY_WORDS and mean_confidence(first) < _SURE
    agreement = similarity(words, write_numbers(first))
    is_unrelated = agreement < _UNRELATED
    if reading.no_speech > _NO_SPEECH and is_unrelated:
        return Verdict.NOISE if is_stray else Verdict.BAD
    if reading.ran_on or written > _FASTEST_LETTERS_PER_SECOND * seconds + 10:
        return Verdict.BAD
    if not written:
        return Verdict.NOISE if is_stray else Verdict.BAD
    if reading.is_quick and agreement < _WORTH_A_CAREFUL_READING:
        return Verdict.BAD
    loops = _most_repeats(words) >= _REPEATS and written > 1.5 * heard
    skips = written < 0.6 * heard - 6
    is_sure_of_other = mean_confidence(first) > _SURE and written > 3 * heard + 10
    invents = is_unrelated and (mean_confidence(words) < _GUESSING or is_sure_of_other)
    return Verdict.BAD if loops or skips or invents else Verdict.GOOD


def judge_alone(words: Sequence[Word], reading: Reading) -> Verdict:
    """Where there is no first pass to compare with."""
    if not words or (reading.no_speech > _NO_SPEECH and mean_confidence(words) < _HALF_SURE):
        return Verdict.NOISE
    return Verdict.BAD if reading.ran_on else Verdict.GOOD


def _is_doubtful(words: Sequence[Word], written: int, heard: int) -> bool:
    """A stricter test for a quick reading, whose rejection only costs a careful one."""
    keys = [letters([word]) for word in words]
    pairs = list(pairwise(keys))
    echoes = len(pairs) - len(set(pairs))
    return echoes > 0.2 * len(pairs) or (echoes > 1 and written > 1.2 * heard)


def _most_repeats(words: Sequence[Word]) -> int:
    """How many times in a row any phrase of up to ten words comes."""
    keys = [letters([word]) for word in words]
    return max(
        (
            1 + len(list(run)) // length
            for length in range(1, 11)
            for same, run in groupby(a == b for a, b in zip(keys, keys[length:], strict=False))
            if same
        ),
        default=1,
    )
