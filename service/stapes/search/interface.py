"""What a stream needs from a search, whichever kind the bundle names.

A search sees only a stream's valid output frames, each once and in order. The first of them
starts at second zero: the caller drops what the network emits while its lookahead fills.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from stapes.events import Alternative as Alternative
from stapes.events import Word as Word
from stapes.search.options import SearchOptions


@dataclass(frozen=True, slots=True)
class Decision:
    """Committed words. `alternatives` is empty unless asked for, and starts with `words`."""

    words: tuple[Word, ...]
    alternatives: tuple[Alternative, ...] = ()


@dataclass(frozen=True)
class SearchSource:
    """The parts of a bundle that a search is made from."""

    settings: Mapping[str, Any]  # the manifest's "search"
    tokens: Sequence[str]
    frame_seconds: float  # of one output frame
    folder: Path


class SearchState(Protocol):
    """One stream's open utterance. One thread uses it at a time."""

    @property
    def frames(self) -> int:
        """Frames seen since the stream began."""

    @property
    def idle_frames(self) -> int:
        """Frames since the best path last held anything but blank, even part of a word."""

    @property
    def text(self) -> str:
        """The open utterance's best words. Cheap enough to read after every step."""

    def words(self) -> tuple[Word, ...]:
        """The words of `text`, with times and confidences."""

    def finalize(self, *, settled_only: bool = False) -> Decision:
        """Commit the open utterance and begin the next; time goes on.

        With `settled_only`, for a cut during speech, the last words stay open, so that none is
        split. The result can be empty.
        """

    def skip(self, frames: int) -> None:
        """Let time pass over frames of silence, which the network did not compute."""

    def copy(self) -> Self: ...

    def save(self) -> bytes:
        """All that `Search.restore` needs, besides the options, to go on exactly."""


State = TypeVar("State", bound=SearchState)


class Search(Protocol[State]):
    """Made once for a bundle, and shared by all streams and threads."""

    def start(self, options: SearchOptions) -> State:
        """Raises OptionError for what this search cannot honour, such as hotwords."""

    def restore(self, saved: bytes, options: SearchOptions) -> State:
        """Raises SnapshotError for damaged data."""

    def advance(
        self, states: Sequence[State], outputs: NDArray[np.float32], spans: NDArray[np.int32]
    ) -> None:
        """Give `states[b]` the frames `outputs[b, spans[b, 0]:spans[b, 1]]`, perhaps none."""
