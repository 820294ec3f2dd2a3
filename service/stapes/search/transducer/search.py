"""Beam search with at most one token a frame. A beam of one is greedy search."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from stapes.errors import ModelError, OptionError
from stapes.search.interface import SearchSource
from stapes.search.options import SearchOptions
from stapes.search.settings import Timing, blank_token, number
from stapes.search.spelled import SpelledState
from stapes.search.transducer.hotwords import Alphabet, Hotwords
from stapes.search.transducer.joiner import JOINER_FILE, NO_TOKEN, Joiner
from stapes.search.transducer.state import Path, TransducerState
from stapes.search.units import read_units

SMALLEST_BEAM = 4  # for streams with hotwords or alternatives
HOTWORD_REACH = 8  # hotword credit is offered to this many choices for each place in the beam
IMPOSSIBLE = -1e4  # stands in for a log probability that is not a number


class TransducerSearch:
    def __init__(self, source: SearchSource) -> None:
        self._joiner = Joiner(source.folder / JOINER_FILE)
        if self._joiner.token_count > len(source.tokens):
            raise ModelError(
                f"the joiner scores {self._joiner.token_count} tokens, "
                f"but tokens.txt has {len(source.tokens)}"
            )
        tokens = source.tokens[: self._joiner.token_count]
        self._blank = blank_token(source)
        self._silent = {self._blank, *(i for i, token in enumerate(tokens) if token == "<unk>")}
        self._units = read_units(tokens)
        self._alphabet = Alphabet(self._units)
        self._timing = Timing.read(source)
        self._width = int(number(source, "beam", 1, 1, 256))
        self._letter_bonus = number(source, "hotword_bonus", 0.5, 0, 100)

    def start(self, options: SearchOptions) -> TransducerState:
        if options.phrases:
            raise OptionError(
                "a transducer cannot be held to a list of phrases; give them as hotwords"
            )
        width = self._width
        if options.hotwords or options.alternatives > 1:
            width = max(width, SMALLEST_BEAM, options.alternatives)
        context = [NO_TOKEN] * (self._joiner.context_size - 1) + [self._blank]
        return TransducerState(
            SpelledState(self._units, self._timing, options, context),
            width,
            Hotwords(self._alphabet, options, self._letter_bonus),
            options.alternatives,
        )

    def restore(self, saved: bytes, options: SearchOptions) -> TransducerState:
        return self.start(options).load(saved)

    def advance(
        self,
        states: Sequence[TransducerState],
        outputs: NDArray[np.float32],
        spans: NDArray[np.int32],
    ) -> None:
        """One call of the joiner a frame serves every path of every stream."""
        if outputs.shape[2] != self._joiner.width:
            raise ModelError(
                f"the encoder's frames are {outputs.shape[2]} wide, "
                f"but the joiner takes {self._joiner.width}"
            )
        bounds = spans.tolist()
        for frame in range(outputs.shape[1]):
            active = [row for row, (first, end) in enumerate(bounds) if first <= frame < end]
            if not active:
                continue
            rows = [row for row in active for _ in states[row].paths]
            contexts = [path.spelled.context for row in active for path in states[row].paths]
            scores = self._joiner(outputs[rows, frame], np.array(contexts, np.int64))
            np.fmax(scores, IMPOSSIBLE, out=scores)
            first = 0
            for row in active:
                state = states[row]
                end = first + len(state.paths)
                state.extend(self._best_choices(state, scores[first:end]))
                first = end

    def _best_choices(
        self, state: TransducerState, scores: NDArray[np.float32]
    ) -> list[tuple[Path, int | None, float]]:
        if state.width == 1:
            best = [int(scores.argmax())]
        else:
            totals = (scores + np.array([[path.score] for path in state.paths])).ravel()
            count = min(state.width * (HOTWORD_REACH if state.hotwords else 1), totals.size)
            best = sorted(np.argpartition(-totals, count - 1)[:count].tolist())
        choices = []
        for index in best:
            path, token = divmod(index, scores.shape[1])
            emitted = None if token in self._silent else token
            choices.append((state.paths[path], emitted, scores.item(index)))
        return choices
