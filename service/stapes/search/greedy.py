"""CTC search that takes each frame's likeliest token."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from stapes.search.interface import SearchSource
from stapes.search.options import SearchOptions
from stapes.search.settings import Timing, blank_token
from stapes.search.spelled import SpelledState
from stapes.search.units import read_units


class GreedySearch:
    """Takes logits or log probabilities."""

    def __init__(self, source: SearchSource) -> None:
        self._blank = blank_token(source)
        self._units = read_units(source.tokens)
        self._timing = Timing.read(source)

    def start(self, options: SearchOptions) -> SpelledState:
        options.refuse_phrases("greedy")
        return SpelledState(self._units, self._timing, options, context=[self._blank])

    def restore(self, saved: bytes, options: SearchOptions) -> SpelledState:
        return self.start(options).load(saved)

    def advance(
        self, states: Sequence[SpelledState], outputs: NDArray[np.float32], spans: NDArray[np.int32]
    ) -> None:
        best = outputs.argmax(axis=2).tolist()
        for row, (state, (first, end)) in enumerate(zip(states, spans.tolist(), strict=True)):
            (previous,) = state.context
            for index in range(first, end):
                token = best[row][index]
                if token != self._blank:
                    if token == previous:
                        state.hold(token, state.frames)
                    else:
                        state.emit(token, state.frames, top_probability(outputs[row, index]))
                previous = token
                state.frames += 1
            state.context = (previous,)


def top_probability(scores: NDArray[np.float32]) -> float:
    """The softmax of the highest of one frame's scores; 0 if they are not finite."""
    highest = scores.max()
    return 1.0 / float(np.exp(scores - highest).sum()) if np.isfinite(highest) else 0.0
