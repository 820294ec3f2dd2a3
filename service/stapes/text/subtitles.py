"""SubRip and WebVTT subtitles, in cues short enough to read."""

import heapq
import html
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, pairwise

from stapes.events import Final, Word, join_words
from stapes.text.formatting import ends_sentence
from stapes.text.voices import voice_name

LINE_LENGTH = 42
LONGEST_CUE, SHORTEST_CUE = 7.0, 1.0
CHARACTERS_PER_SECOND = 17
_LINGER = 0.3
_BREAKING_PAUSE, _BREAKING_HESITATION = 1.0, 2.0  # after a sentence, and within one
_MOST_JOINED_WORDS = 100


@dataclass(frozen=True)
class Cue:
    start: float
    end: float
    lines: tuple[str, ...]
    channel: int = 0
    speaker: int | None = None


def to_srt(finals: Iterable[Final]) -> str:
    return "".join(srt_blocks(by_channel(finals)))


def to_vtt(finals: Iterable[Final]) -> str:
    return "".join(vtt_blocks(by_channel(finals)))


def srt_blocks(channels: Sequence[Iterable[Final]]) -> Iterator[str]:
    for number, cue in enumerate(make_cues(channels), 1):
        name = voice_name(cue.channel if len(channels) > 1 else None, cue.speaker)
        label = name and f"[{name}] "
        # SubRip has no escapes, so whatever players take for markup gets a look-alike.
        text = "\n".join(cue.lines).translate(str.maketrans("<>{}", "\u2039\u203a()"))
        yield f"{number}\n{_timing(cue, ',')}\n{label}{text}\n\n"


def vtt_blocks(channels: Sequence[Iterable[Final]]) -> Iterator[str]:
    yield "WEBVTT\n\n"
    for cue in make_cues(channels):
        name = voice_name(cue.channel if len(channels) > 1 else None, cue.speaker)
        voice = name and f"<v {name}>"
        text = html.escape("\n".join(cue.lines), quote=False)
        yield f"{_timing(cue, '.')}\n{voice}{text}\n\n"


def make_cues(channels: Sequence[Iterable[Final]]) -> Iterator[Cue]:
    """Cues in order of time, from each channel's finals. Those of one channel never overlap."""
    timed = [
        _held_for_reading(
            Cue(words[0].start, words[-1].end, _lines(words), final.channel, final.speaker)
            for final in _whole_sentences(finals)
            for words in _readable_parts(final.words)
        )
        for finals in channels
    ]
    return heapq.merge(*timed, key=lambda cue: cue.start)


def by_channel(finals: Iterable[Final]) -> list[list[Final]]:
    channels: dict[int, list[Final]] = {}
    for final in finals:
        channels.setdefault(final.channel, []).append(final)
    return list(channels.values())


def _whole_sentences(finals: Iterable[Final]) -> Iterator[Final]:
    """Joins the finals that a hesitation split, so that "and" gets no cue of its own."""
    held, has_sentences = None, False
    for final in finals:
        has_sentences = has_sentences or final.text != final.text.lower()
        if held and has_sentences and _goes_on(held, final):
            final = replace(final, words=held.words + final.words)
        elif held:
            yield held
        held = final
    if held:
        yield held


def _goes_on(first: Final, second: Final) -> bool:
    return (
        first.speaker == second.speaker
        and len(first.words) < _MOST_JOINED_WORDS
        and not ends_sentence(first.text)
        and 0 <= second.start - first.end < _BREAKING_HESITATION
    )


def _readable_parts(words: Sequence[Word]) -> Iterator[Sequence[Word]]:
    """Halves the words at their most natural break until every part fits a cue."""
    if not words:
        return
    gaps = [after.start - before.end for before, after in pairwise(words)]
    if not gaps or (
        words[-1].end - words[0].start <= LONGEST_CUE
        and all(
            gap < (_BREAKING_PAUSE if ends_sentence(word.word) else _BREAKING_HESITATION)
            for word, gap in zip(words, gaps, strict=False)
        )
        and max(map(len, _lines(words))) <= LINE_LENGTH
    ):
        yield words
        return

    def naturalness(cut: int) -> float:
        before = words[cut - 1].word
        mark = 1.0 if ends_sentence(before) else 0.5 if before[-1:] in ",;:" else 0.0
        return mark + min(gaps[cut - 1], 2.0) - 4 * (cut / len(words) - 0.5) ** 2

    cut = max(range(1, len(words)), key=naturalness)
    yield from _readable_parts(words[:cut])
    yield from _readable_parts(words[cut:])


def _lines(words: Sequence[Word]) -> tuple[str, ...]:
    """One line, or two of about equal length."""
    text = " ".join(join_words(word.word for word in words).split())
    spaces = [i for i, character in enumerate(text) if character == " "]
    if len(text) <= LINE_LENGTH or not spaces:
        return (text,)
    middle = min(spaces, key=lambda i: max(i, len(text) - i - 1))
    return text[:middle], text[middle + 1 :]


def _held_for_reading(cues: Iterable[Cue]) -> Iterator[Cue]:
    """Each cue stays up for as long as it takes to read, unless the next one is due."""
    previous_end = 0.0
    for cue, following in pairwise(chain(cues, [Cue(math.inf, math.inf, ())])):
        start = max(cue.start, previous_end)
        reading = max(sum(map(len, cue.lines)) / CHARACTERS_PER_SECOND, SHORTEST_CUE)
        end = max(cue.end, min(max(cue.end + _LINGER, start + reading), start + LONGEST_CUE))
        previous_end = max(min(end, following.start), start + 0.01)
        yield replace(cue, start=start, end=previous_end)


def _timing(cue: Cue, decimal_mark: str) -> str:
    def stamp(time: float) -> str:
        seconds, milliseconds = divmod(round(time * 1000), 1000)
        clock = f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"
        return f"{clock}{decimal_mark}{milliseconds:03}"

    return f"{stamp(cue.start)} --> {stamp(cue.end)}"
