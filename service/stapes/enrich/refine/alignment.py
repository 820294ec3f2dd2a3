"""Gives the second pass's words the first pass's times, and its hotwords."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from rapidfuzz.distance import Indel, LCSseq

from stapes.events import Word
from stapes.text.numbers import write_numbers

_SAME_MOMENT = 0.6  # seconds by which the two passes may disagree about one word
_SHORTEST_WORD = 0.02
_SOUNDS_ALIKE = 0.6


def letters(words: Iterable[Word]) -> str:
    return "".join(key_of(word.word) for word in words)


def similarity(first: Iterable[Word], second: Iterable[Word]) -> float:
    """The share of their letters that two readings have in common, in order."""
    return Indel.normalized_similarity(letters(first), letters(second))


def timed(rewritten: Sequence[Word], first: Sequence[Word], start: float, end: float) -> list[Word]:
    """Words of both passes take the first pass's times. The rest fit in between them.

    The result is in order, without overlaps, and within `start` and `end`.
    """
    first = write_numbers(
        [replace(word, word=key_of(word.word)) for word in first if key_of(word.word)]
    )
    words = list(rewritten)
    keys = [key_of(word.word) for word in words]
    anchored = set()
    for block in LCSseq.opcodes([key_of(word.word) for word in first], keys):
        if block.tag != "equal":
            continue
        for i, heard in enumerate(first[block.src_start : block.src_end], block.dest_start):
            if heard.start - _SAME_MOMENT < words[i].end < heard.end + _SAME_MOMENT:
                # Wrong only if both passes are.
                confidence = 1 - (1 - heard.confidence) * (1 - words[i].confidence)
                words[i] = Word(words[i].word, heard.start, heard.end, confidence)
                anchored.add(i)

    run_start = 0
    for anchor in [*sorted(anchored), len(words)]:
        low = words[run_start - 1].end if run_start else start
        high = words[anchor].start if anchor < len(words) else end
        words[run_start:anchor] = _fitted(words[run_start:anchor], low, high)
        run_start = anchor + 1
    return _in_order(words, start, end)


def _fitted(words: Sequence[Word], low: float, high: float) -> list[Word]:
    """Shrinks a run of words into the time between its neighbours."""
    if not words:
        return []
    first, last = words[0].start, max(words[-1].end, words[0].start + _SHORTEST_WORD)
    new_first = max(min(first, high - (last - first) / 2), low)
    new_last = max(min(max(last, low + (last - first) / 2), high), new_first)
    scale = (new_last - new_first) / (last - first)
    return [
        replace(
            w, start=new_first + (w.start - first) * scale, end=new_first + (w.end - first) * scale
        )
        for w in words
    ]


def _in_order(words: Sequence[Word], start: float, end: float) -> list[Word]:
    shortest = min(_SHORTEST_WORD, max(end - start, 0) / max(len(words), 1))
    ordered = []
    for i, word in enumerate(words):
        latest_end = end - shortest * (len(words) - 1 - i)
        begins = max(min(word.start, latest_end - shortest), start)
        start = max(min(word.end, latest_end), begins + shortest)
        ordered.append(
            Word(word.word, round(begins, 3), round(start, 3), round(word.confidence, 4))
        )
    return ordered


def with_hotwords(
    rewritten: Sequence[Word], first: Sequence[Word], hotwords: Iterable[Sequence[str]]
) -> list[Word]:
    """A hotword of the first pass stays wherever Whisper wrote something like it."""
    words = list(rewritten)
    keys = [key_of(word.word) for word in first]
    for hotword in hotwords:
        wanted = [key_of(word) for word in hotword]
        for i in range(len(first) - len(wanted) + 1):
            if keys[i] == wanted[0] and keys[i : i + len(wanted)] == wanted:
                _restore(words, first[i : i + len(wanted)], hotword)
    return words


def _restore(words: list[Word], heard: Sequence[Word], spelling: Sequence[str]) -> None:
    near = [
        i
        for i, word in enumerate(words)
        if heard[0].start - _SAME_MOMENT < word.end and word.start < heard[-1].end + _SAME_MOMENT
    ]
    spans = [slice(i, j + 1) for i in near for j in near if 0 <= j - i <= len(heard) + 2]
    likeness = [similarity(words[span], heard) for span in spans]
    if max(likeness, default=0) < _SOUNDS_ALIKE:
        return
    best = spans[likeness.index(max(likeness))]
    if " ".join(spelling).islower() and letters(words[best]) == letters(heard):
        return  # Whisper has it, and knows its capitals better.
    first, last = words[best][0].word, words[best][-1].word
    texts = list(spelling)
    if first[:1].isupper() and texts[0].islower():
        texts[0] = texts[0].capitalize()
    texts[-1] += last[len(last.rstrip(".,?!;:")) :]
    words[best] = [replace(word, word=text) for word, text in zip(heard, texts, strict=True)]


def key_of(word: str) -> str:
    return "".join(filter(str.isalnum, word.lower()))
