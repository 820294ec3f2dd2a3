"""Rewrites the finals of one window. It has no threads and no queue."""

from bisect import bisect
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import Protocol

import numpy as np

from stapes.audio.pauses import first_sound, may_be_speech, quietest_moment
from stapes.audio.resample import resample
from stapes.enrich.refine.alignment import timed, with_hotwords
from stapes.enrich.refine.guards import Verdict, judge, judge_alone
from stapes.enrich.refine.merging import has_more, only_hesitates, with_sure_words, without_echo
from stapes.enrich.refine.whisper import SAMPLE_RATE, WINDOW_SECONDS, Reading, Request
from stapes.events import Alternative, Clip, Final, Word, join_words
from stapes.text.formatting import ends_sentence

_LEAD_SECONDS = 0.3  # after a long silence, Whisper says a short answer again and again
_QUIET_PEAK = 0.1
_CONTEXT_CHARACTERS = 200
_SHORTEST_HALVED = 4.0


class Reader(Protocol):
    @property
    def languages(self) -> Sequence[str]: ...

    def read(self, request: Request) -> Reading: ...


def clip_of(final: Final) -> Clip:
    assert final.audio is not None
    return final.audio


def seconds_of(final: Final) -> float:
    return len(clip_of(final).samples) / clip_of(final).sample_rate


def context_after(context: str, finals: Iterable[Final]) -> str:
    """Without bare numbers: told of a row of those, Whisper goes on with it, whatever it hears."""
    texts = (final.text for final in finals if any(map(str.isalpha, final.text)))
    return join_words([context, *texts]).strip()[-_CONTEXT_CHARACTERS:]


@dataclass(frozen=True)
class Rewriter:
    reader: Reader
    hotwords: Sequence[Sequence[str]] = ()
    language: str = "en"

    def rewrite(self, finals: Sequence[Final], context: str = "") -> list[Final | None]:
        """For each final its rewrite, or itself with `refined=False`, or None if it was noise.

        `context` is the text before them, as Whisper does badly on fragments. It never hears that
        audio, so it cannot write those words again.
        """
        is_speech = [may_be_speech(clip_of(f).samples, clip_of(f).sample_rate) for f in finals]
        spoken = [final for final, speech in zip(finals, is_speech, strict=True) if speech]
        results = iter(
            self._together(spoken)
            if len(spoken) > 1
            else [self._alone(final, context) for final in spoken]
        )
        return [next(results) if speech else None for speech in is_speech]

    def _alone(self, final: Final, context: str = "", *, quick: bool = True) -> Final | None:
        if seconds_of(final := _without_long_lead(final)) > WINDOW_SECONDS:
            return self._in_halves(final)
        # With no first pass to check it by, a reading must be careful.
        limit = 2 * len(final.words) + round(final.end - final.start) + 8 if final.words else None
        reading, (words,) = self._read([final], context, limit if quick else None)
        if len(once := without_echo(words, final.words)) < len(words):
            words, reading = _spread_over(once, final), replace(reading, ran_on=False)
        verdict = _verdict(words, final, reading)
        if verdict is Verdict.GOOD:
            return self._refined(final, words)
        if verdict is Verdict.NOISE:
            return None
        if reading.is_quick:
            return self._alone(final, quick=False)
        return replace(final, refined=False) if final.words else self._in_halves(final)

    def _together(self, finals: Sequence[Final]) -> list[Final | None]:
        """In one window. Where a final's share looks wrong, it is read again alone, and so is a
        neighbour that may have got its words."""
        reading, shares = self._read(finals, "", None)
        pairs = list(zip(finals, shares, strict=True))
        verdicts = [_verdict(words, final, reading) for final, words in pairs]
        is_wrong = [
            verdict is Verdict.BAD
            or (verdict is Verdict.NOISE and not only_hesitates(final.words))
            or (verdict is Verdict.GOOD and _lacks_an_edge(words, final))
            or len(without_echo(words, final.words)) < len(words)
            for verdict, (final, words) in zip(verdicts, pairs, strict=True)
        ]
        results: list[Final | None] = []
        for i, (final, words) in enumerate(pairs):
            if is_wrong[i] or (
                any(is_wrong[max(i - 1, 0) : i + 2]) and has_more(words, final.words)
            ):
                results.append(self._alone(final, context_after("", filter(None, results))))
            else:
                results.append(self._refined(final, words) if verdicts[i] is Verdict.GOOD else None)
        return results

    def _read(
        self, finals: Sequence[Final], context: str, quick_tokens: int | None
    ) -> tuple[Reading, list[list[Word]]]:
        clips = map(clip_of, finals)
        pieces = [resample(clip.samples, clip.sample_rate, SAMPLE_RATE) for clip in clips]
        samples = np.concatenate(pieces)
        samples *= max(_QUIET_PEAK / max(np.abs(samples).max(), 1e-6), 1)
        hints = ", ".join(" ".join(hotword) for hotword in self.hotwords)
        request = Request(samples, self.language, hints and f"{hints}.", context, quick_tokens)
        reading = self.reader.read(request)
        offsets = [0.0, *accumulate(len(piece) / SAMPLE_RATE for piece in pieces[:-1])]
        return reading, _shared_out(reading.words, finals, offsets)

    def _refined(self, final: Final, words: Sequence[Word]) -> Final:
        start = min(clip_of(final).start, final.start)
        end = max(clip_of(final).start + seconds_of(final), final.end)
        words = with_hotwords(words, final.words, self.hotwords)
        if self.language == "en":
            words = with_sure_words(words, final.words)
        return with_words(final, timed(words, final.words, start, end))

    def _in_halves(self, final: Final) -> Final | None:
        """For an utterance that is longer than the window, or has more tokens than fit. The cut is
        at the widest gap near the middle."""
        clip, words, seconds = clip_of(final), final.words, seconds_of(final)
        gaps = [
            (after.start - word.end, (word.end + after.start) / 2, count)
            for count, (word, after) in enumerate(pairwise(words), 1)
            if abs((word.end + after.start) / 2 - clip.start - seconds / 2) < seconds / 4
        ]
        if gaps:
            _, time, count = max(gaps)
        elif words:
            return replace(final, refined=False)
        elif seconds < _SHORTEST_HALVED:
            return None
        else:
            middle = clip.samples[len(clip.samples) // 4 : -len(clip.samples) // 4]
            time, count = (
                clip.start + seconds / 4 + quietest_moment(middle, clip.sample_rate, 0.3),
                0,
            )
        cut = round((time - clip.start) * clip.sample_rate)
        halves = (
            replace(final, words=words[:count], end=time, audio=_part(clip, 0, cut)),
            replace(final, words=words[count:], start=time, audio=_part(clip, cut, None)),
        )
        results = [self.rewrite([half])[0] for half in halves]
        if not all(half.refined for half in results if half):
            return replace(final, refined=False)
        joined = [word for half in results if half for word in half.words]
        return with_words(final, joined) if joined else None


def _verdict(words: Sequence[Word], final: Final, reading: Reading) -> Verdict:
    if final.words:
        return judge(words, final.words, seconds_of(final), reading)
    return judge_alone(words, reading)


def _part(clip: Clip, first: int, end: int | None) -> Clip:
    start = clip.start + first / clip.sample_rate
    return replace(clip, samples=clip.samples[first:end], start=start)


def _without_long_lead(final: Final) -> Final:
    clip = clip_of(final)
    quiet = min(first_sound(clip.samples, clip.sample_rate), final.start - clip.start)
    first = max(round((quiet - _LEAD_SECONDS) * clip.sample_rate), 0)
    return replace(final, audio=_part(clip, first, None))


def _lacks_an_edge(words: Sequence[Word], final: Final) -> bool:
    """Whether the first pass is sure of a first or last word that is not among `words`."""
    merged = with_sure_words(words, final.words)
    return len(merged) > len(words) and (merged[0], merged[-1]) != (words[0], words[-1])


def _spread_over(words: Sequence[Word], final: Final) -> list[Word]:
    """The times of words that were part of a loop mean nothing, so they are shared by length."""
    marks = [0, *accumulate(len(word.word) for word in words)]
    times = [final.start + (final.end - final.start) * mark / marks[-1] for mark in marks]
    return [replace(w, start=a, end=b) for w, (a, b) in zip(words, pairwise(times), strict=True)]


def _shared_out(
    words: Sequence[Word], finals: Sequence[Final], offsets: Sequence[float]
) -> list[list[Word]]:
    """Each final's part of a window's words, on the stream's clock."""
    shares: list[list[Word]] = [[] for _ in finals]
    previous = "."
    for word in words:
        if not any(map(str.isalnum, word.word)):
            continue
        # A word's rough span takes in a pause: the one after it if it closes a clause.
        longest = 0.15 + 0.07 * len(word.word)
        if not word.word[-1].isalnum() and not ends_sentence(previous):
            start, end = word.start, min(word.end, word.start + longest)
        else:
            start, end = max(word.start, word.end - longest), word.end
        index = max(bisect(offsets, (start + end) / 2) - 1, 0)
        shift = clip_of(finals[index]).start - offsets[index]
        shares[index].append(replace(word, start=start + shift, end=end + shift))
        previous = word.word
    return shares


def with_words(final: Final, words: Sequence[Word]) -> Final:
    text = join_words(word.word for word in words)
    refined = replace(
        final, text=text, start=words[0].start, end=words[-1].end, words=tuple(words), refined=True
    )
    if final.alternatives:  # The others were readings of the first pass.
        return replace(refined, alternatives=(Alternative(text, refined.confidence),))
    return refined
