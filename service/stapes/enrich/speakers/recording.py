"""Labels a finished recording again, now that all of its speech is known."""

from bisect import bisect
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import groupby

import numpy as np

from stapes.enrich.formatting import Formatting
from stapes.enrich.speakers.grouping import speakers_of
from stapes.enrich.speakers.prints import weighted
from stapes.enrich.speakers.turns import Turn, changes, cut, turns_of
from stapes.events import Final, Voices, with_speaker
from stapes.streams.options import MOST_SPEAKERS, StreamOptions


def settle_speakers(
    finals: Iterable[Final], options: StreamOptions, *, english: bool = True
) -> Iterator[Final]:
    """`finals` are one channel's, and are read twice. Speakers are numbered as they first speak."""
    pieces = [weighted(voices) for voices, _ in _utterances(finals)]
    if not pieces:
        return
    most, apart = (MOST_SPEAKERS, 1.0) if options.speakers is True else (options.speakers, 0.0)
    speakers, numbers = speakers_of(np.concatenate(pieces), most, apart), dict[int, int]()
    formatting = Formatting(english=english)
    for voices, given in _utterances(finals):
        turns = turns_of(voices, speakers)
        if given[0].refined is not None:
            parts = _rewritten_parts(given, turns)
        elif [turn.words[0].start for turn in turns] == [part.start for part in given]:
            parts = [replace(p, speaker=t.speaker) for p, t in zip(given, turns, strict=True)]
        else:
            parts = list(cut(voices.utterance, turns))
            parts = list(map(formatting.rewrite, parts)) if options.format else parts
        formatting.follow(parts[-1])
        for part in parts:
            assert part.speaker is not None
            number = numbers.setdefault(part.speaker, len(numbers))
            yield with_speaker(replace(part, voices=None), number)


def _utterances(finals: Iterable[Final]) -> Iterator[tuple[Voices, list[Final]]]:
    """Each utterance, with the finals that it was cut into."""
    for _, run in groupby(finals, lambda final: final.voices and final.voices.utterance):
        parts = list(run)
        assert parts[0].voices
        yield parts[0].voices, parts


def _rewritten_parts(given: list[Final], turns: list[Turn]) -> list[Final]:
    """A second pass's words go to the first pass's turns by their times."""
    times, words = changes(turns), (word for part in given for word in part.words)
    runs = groupby(words, lambda word: turns[bisect(times, (word.start + word.end) / 2)].speaker)
    whole = replace(given[-1], refined=all(part.refined for part in given))
    return list(cut(whole, [Turn(speaker, tuple(run)) for speaker, run in runs]))
