"""One stream's paths through the open utterance."""

from __future__ import annotations

import copy
import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from stapes.errors import SnapshotError
from stapes.search.interface import Alternative, Decision, Word
from stapes.search.spelled import SpelledState
from stapes.search.transducer.hotwords import SPACE, Hotwords

SAVED_VERSION = 1


@dataclass(slots=True)
class Path:
    score: float  # log probability and hotword credit, relative to the best path
    tokens: tuple[int, ...]  # since the last final
    spelled: SpelledState  # shared between paths, so copied before each change
    place: bytes  # within a hotword


class TransducerState:
    """A `SearchState`. `paths` is never empty, and the best comes first."""

    def __init__(
        self, spelled: SpelledState, width: int, hotwords: Hotwords, alternatives: int
    ) -> None:
        self.frames = 0
        self.width = width
        self.hotwords = hotwords
        self.paths = [Path(0.0, (), spelled, SPACE)]
        self._alternatives = alternatives

    def extend(self, choices: Sequence[tuple[Path, int | None, float]]) -> None:
        """Take one frame. A choice is a path, its next token or none, and a log probability."""
        scored = []
        for path, token, likelihood in choices:
            place, gain = path.place, 0.0
            if self.hotwords and token is not None:
                place, gain = self.hotwords.follow(place, token)
            scored.append((path.score + likelihood + gain, path, token, likelihood, place))
        scored.sort(key=lambda entry: -entry[0])

        kept: dict[tuple[int, ...], Path] = {}
        for score, path, token, likelihood, place in scored[: self.width]:
            tokens = path.tokens if token is None else (*path.tokens, token)
            if twin := kept.get(tokens):  # the same tokens at other times; the likelier times stay
                twin.score += math.log1p(math.exp(score - twin.score))
                continue
            spelled = path.spelled
            if token is not None:
                spelled = spelled.copy()
                spelled.emit(token, self.frames, math.exp(likelihood))
                spelled.context = (*spelled.context[1:], token)
            kept[tokens] = Path(score, tokens, spelled, place)
        self.paths = sorted(kept.values(), key=lambda path: -path.score)
        best = self.paths[0].score
        for path in self.paths:
            path.score -= best
        self.frames += 1

    def _spelled(self, path: Path) -> SpelledState:
        spelled = path.spelled.copy()
        spelled.frames = self.frames
        return spelled

    @property
    def idle_frames(self) -> int:
        spelled = self.paths[0].spelled
        return spelled.idle_frames + self.frames - spelled.frames

    @property
    def text(self) -> str:
        return self.paths[0].spelled.text

    def words(self) -> tuple[Word, ...]:
        return self._spelled(self.paths[0]).words()

    def finalize(self, *, settled_only: bool = False) -> Decision:
        paths = self.paths
        if not settled_only:
            paths = [
                replace(path, score=path.score + self.hotwords.settle(path.place), place=SPACE)
                for path in paths
            ]
            paths.sort(key=lambda path: -path.score)
        spelled = self._spelled(paths[0])
        words = spelled.finalize(settled_only=settled_only).words
        self.paths = [Path(0.0, (), spelled, paths[0].place)]
        if not (words and self._alternatives):
            return Decision(words)

        shares: dict[str, float] = {}
        for path in paths:
            reading = self._spelled(path).finalize(settled_only=settled_only).words
            text = " ".join(word.word for word in reading)
            shares[text] = shares.get(text, 0.0) + math.exp(path.score - paths[0].score)
        first, *others = shares
        texts = [first, *sorted(others, key=lambda text: -shares[text])][: self._alternatives]
        total = sum(shares.values())
        return Decision(words, tuple(Alternative(t, round(shares[t] / total, 3)) for t in texts))

    def copy(self) -> Self:
        twin = copy.copy(self)
        twin.paths = [replace(path) for path in self.paths]
        return twin

    def save(self) -> bytes:
        paths = [
            (path.score, path.tokens, path.spelled.save().decode(), path.place.hex())
            for path in self.paths
        ]
        saved = {"version": SAVED_VERSION, "frames": self.frames, "paths": paths}
        return json.dumps(saved).encode()

    def load(self, saved: bytes) -> Self:
        """Take the place of the state that `saved` came from."""
        try:
            self._load(json.loads(saved))
        except (
            ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError
        ) as error:  # fmt: skip
            raise SnapshotError(f"the snapshot's search state is unusable: {error}") from None
        return self

    def _load(self, saved: Any) -> None:
        if saved["version"] != SAVED_VERSION:
            raise ValueError(
                f"it has version {saved['version']}; this stapes reads {SAVED_VERSION}"
            )
        if not 1 <= len(saved["paths"]) <= self.width:
            raise ValueError(f"it has {len(saved['paths'])} paths, for a beam of {self.width}")
        blank = self.paths[0].spelled
        self.frames = int(saved["frames"])
        self.paths = [
            Path(
                float(score),
                tuple(map(int, tokens)),
                blank.copy().load(spelled.encode()),
                bytes.fromhex(place),
            )
            for score, tokens, spelled, place in saved["paths"]
        ]
        if not all(math.isfinite(path.score) for path in self.paths):
            raise ValueError("a score is not a number")
