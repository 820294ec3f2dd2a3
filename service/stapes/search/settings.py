"""Checked reading of the manifest's "search"."""

from __future__ import annotations

import math
from dataclasses import dataclass

from stapes.errors import ModelError
from stapes.search.interface import SearchSource


def number(source: SearchSource, name: str, default: float, low: float, high: float) -> float:
    value = source.settings.get(name, default)
    if not isinstance(value, int | float) or not math.isfinite(value) or not low <= value <= high:
        raise ModelError(
            f"the manifest's search.{name} must be a number from {low:g} to {high:g}, not {value!r}"
        )
    return value


def blank_token(source: SearchSource) -> int:
    """`search.blank`, or else the token named as a blank, or else the first."""
    named = (i for i, token in enumerate(source.tokens) if token in ("<blank>", "<blk>"))
    return int(number(source, "blank", next(named, 0), 0, len(source.tokens) - 1))


@dataclass(frozen=True)
class Timing:
    """Turns the frames of a word's first and last unit into the times it was spoken.

    CTC marks a unit with a spike somewhere within it or after it, and the offsets undo that.
    """

    frame_seconds: float
    start_offset: float
    end_offset: float

    @classmethod
    def read(cls, source: SearchSource) -> Timing:
        return cls(
            source.frame_seconds,
            number(source, "start_offset", 0.0, -2, 2),
            number(source, "end_offset", 0.0, -2, 2),
        )

    def boundary(self, frame: int) -> float:
        """When a word whose first unit is at `frame` starts."""
        return max(0.0, frame * self.frame_seconds + self.start_offset)

    def span(self, first: int, last: int, limit: int) -> tuple[float, float]:
        """`limit` is the earliest frame of the next word, so that words never overlap."""
        start = self.boundary(first)
        end = (last + 1) * self.frame_seconds + self.end_offset
        end = min(max(end, start + self.frame_seconds), self.boundary(limit))
        return round(start, 3), round(end, 3)
