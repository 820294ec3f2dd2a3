"""Labels a finished recording again, now that all of its speech is known."""

from bisect import bisect
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import groupby

import numpy as np

from stapes.enrich.speakers.grouping import speakers_of
from stapes.enrich.speakers.prints import weighted
from stapes.enrich.speakers.turns import Turn, changes, cut, turns_of
from stapes.events import Final, Voices, with_speaker
from stapes.streams.options import MOST_SPEAKERS


def settle_speakers(finals: Iterable[Final], count: bool | int) -> Iterator[Final]:
    """`finals` are one channel's, not yet formatted, and are read twice. `count` is the option
    `speakers`. They are numbered as they first speak."""
    pieces = [weighted(voices) for voices, _ in _utterances(finals)]
    if not pieces:
        return
    most, apart = (MOST_SPEAKERS, 1.0) if count is True else (count, 0.0)
    speakers, numbers = speakers_of(np.concatenate(pieces), most, apart), dict[int, int]()
    for voices, given in _utterances(finals):
        turns = turns_of(voices, speakers)
        is_rewritten = given[0].refined is not None
        for part in (
            _rewritten_parts(given, turns) if is_rewritten else cut(voices.utterance, turns)
        ):
            assert part.speaker is not None
            number = numbers.setdefault(part.speaker, len(numbers))
            yield with_speaker(replace(part, voices=None), number)


def _utterances(finals: Iterable[Final]) -> Iterator[tuple[Voices, list[Final]]]:
    """Each utterance, with the finals that it was cut into."""
    for _, run in groupby(finals, lambda final: final.voices and final.voices.utterance):
        parts = list(run)
        assert parts[0].voices
        yield parts[0].voices, parts


def _rewritten_parts(given: list[Final], turns: list[Turn]) -> Iterator[Final]:
    """A second pass's words go to the first pass's turns by their times."""
    times, words = changes(turns), (word for part in given for word in part.words)
    runs = groupby(words, lambda word: turns[bisect(times, (word.start + word.end) / 2)].speaker)
    whole = replace(given[-1], refined=all(part.refined for part in given))
    return cut(whole, [Turn(speaker, tuple(run)) for speaker, run in runs])
