"""Rewrites the finals of one window. It has no threads and no queue."""

from bisect import bisect
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from stapes.audio.pauses import may_be_speech
from stapes.audio.resample import resample
from stapes.enrich.refine.alignment import timed, with_hotwords
from stapes.enrich.refine.guards import Verdict, judge
from stapes.enrich.refine.whisper import SAMPLE_RATE, WINDOW_SECONDS, Reading
from stapes.events import Alternative, Clip, Final, Word
from stapes.text.formatting import ends_sentence

_CONTEXT_SECONDS = 24.0  # for an utterance and the one before it together
_CONTEXT_PAUSE = 2.0
_QUIET_PEAK = 0.1


class Reader(Protocol):
    def read(
        self, samples: NDArray[np.float32], prompt: str, prefix: str, quick: bool
    ) -> Reading: ...


def clip_of(final: Final) -> Clip:
    assert final.audio is not None
    return final.audio


def seconds_of(final: Final) -> float:
    return len(clip_of(final).samples) / clip_of(final).sample_rate


@dataclass(frozen=True)
class Rewriter:
    reader: Reader
    hotwords: Sequence[Sequence[str]] = ()

    def rewrite(self, finals: Sequence[Final], before: Final | None = None) -> list[Final | None]:
        """For each final its rewrite, or itself with `refined=False`, or None if it was noise.

        `before` is the stream's previous result. If that was the start of the same sentence,
        Whisper hears it again and is told its text, as it does badly on fragments.
        """
        is_speech = [may_be_speech(clip_of(f).samples, clip_of(f).sample_rate) for f in finals]
        spoken = [final for final, speech in zip(finals, is_speech, strict=True) if speech]
        if len(spoken) == 1 and seconds_of(spoken[0]) > WINDOW_SECONDS:
            results = iter([self._in_halves(spoken[0])])
        else:
            results = iter(self._together(spoken, before) if spoken else [])
        return [next(results) if speech else None for speech in is_speech]

    def _together(
        self, finals: Sequence[Final], before: Final | None, quick: bool = True
    ) -> list[Final | None]:
        if before and not (
            before.refined
            and finals[0].start - before.end < _CONTEXT_PAUSE
            and sum(map(seconds_of, [before, *finals])) < _CONTEXT_SECONDS
        ):
            before = None
        clips = [clip_of(final) for final in ([before, *finals] if before else finals)]
        pieces = [resample(clip.samples, clip.sample_rate, SAMPLE_RATE) for clip in clips]
        samples = np.concatenate(pieces)
        samples *= max(_QUIET_PEAK / max(np.abs(samples).max(), 1e-6), 1)
        prompt = ", ".join(" ".join(hotword) for hotword in self.hotwords)
        prefix = before.text.rstrip(".?!") if before else ""
        reading = self.reader.read(samples, prompt and f"{prompt}.", prefix, quick)

        offsets = [0.0, *accumulate(len(piece) / SAMPLE_RATE for piece in pieces)][
            bool(before) : -1
        ]
        shares = _shared_out(reading.words, finals, offsets)
        results: list[Final | None] = []
        for final, words in zip(finals, shares, strict=True):
            verdict = judge(words, final.words, seconds_of(final), reading)
            if verdict is Verdict.GOOD:
                results.append(self._refined(final, words))
            elif verdict is Verdict.NOISE:
                results.append(None)
            elif len(clips) > 1 or reading.is_quick:
                # Whisper skips and loops least with one utterance, in a window of full length.
                results += self._together([final], None, quick=len(finals) > 1)
            else:
                results.append(replace(final, refined=False))
        return results

    def _refined(self, final: Final, words: list[Word]) -> Final:
        start = min(clip_of(final).start, final.start)
        end = max(clip_of(final).start + seconds_of(final), final.end)
        words = timed(with_hotwords(words, final.words, self.hotwords), final.words, start, end)
        return with_words(final, words)

    def _in_halves(self, final: Final) -> Final | None:
        """An utterance longer than the window is cut at its widest gap near the middle."""
        clip, words = clip_of(final), final.words
        middle, reach = clip.start + seconds_of(final) / 2, seconds_of(final) / 4
        gaps = [
            (after.start - word.end, (word.end + after.start) / 2, count)
            for count, (word, after) in enumerate(pairwise(words), 1)
            if abs(word.end + after.start - 2 * middle) < 2 * reach
        ]
        if not gaps:
            return replace(final, refined=False)
        _, time, count = max(gaps)
        cut = round((time - clip.start) * clip.sample_rate)
        halves = (
            (words[:count], replace(clip, samples=clip.samples[:cut])),
            (words[count:], Clip(clip.samples[cut:], clip.sample_rate, time)),
        )
        results = [self.rewrite([replace(final, words=w, audio=a)])[0] for w, a in halves]
        if not all(half.refined for half in results if half):
            return replace(final, refined=False)
        joined = [word for half in results if half for word in half.words]
        return with_words(final, joined) if joined else None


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
    text = " ".join(word.word for word in words)
    refined = replace(
        final, text=text, start=words[0].start, end=words[-1].end, words=tuple(words), refined=True
    )
    if final.alternatives:  # The others were readings of the first pass.
        return replace(refined, alternatives=(Alternative(text, refined.confidence),))
    return refined
