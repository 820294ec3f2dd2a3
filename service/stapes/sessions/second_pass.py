"""A session's side of the refiner: a second pass for each channel, and how long finals wait."""

import functools
import math
import time
from collections import defaultdict
from concurrent.futures import Future
from typing import TYPE_CHECKING

from stapes.events import Final
from stapes.streams.options import StreamOptions

if TYPE_CHECKING:
    from stapes.enrich.refine import Refiner, SecondPass

_HEAD_START = 15.0  # seconds; what a resumed stream sends again at once
# Audio fills a bucket that drains at this many times the pace of speech. A sender is fast while it
# holds over a second, which a burst after a stall or a resume keeps up only briefly.
_DRAIN, _REAL_TIME_SECONDS, _BUCKET_SECONDS = 1.5, 1.0, 10.0


class SecondPasses:
    def __init__(
        self, refiner: "Refiner", options: StreamOptions, *, live: bool, deadline: float | None
    ) -> None:
        self._is_file, self._deadline = not live, deadline
        self._began = self._drained_at = time.monotonic()  # when the bucket will be empty
        self._seconds, self._counted_late, self._has_first_pass = 0.0, 0, True
        self._channels: dict[int, SecondPass] = defaultdict(
            functools.partial(refiner.open, options, live=live)
        )

    def note_audio(self, seconds: float) -> None:
        self._seconds += seconds
        now = time.monotonic()
        drained_at = max(self._drained_at, now) + seconds / _DRAIN
        self._drained_at = min(drained_at, now + _BUCKET_SECONDS / _DRAIN)

    def submit(self, channel: int, final: Final) -> Future[Final | None]:
        """The result is None where there was only noise."""
        self._has_first_pass = bool(final.words)
        is_fast = (self._drained_at - time.monotonic()) * _DRAIN > _REAL_TIME_SECONDS
        deadline = math.inf if is_fast else self._deadline
        return self._channels[channel].submit(final, deadline=deadline)

    def flush(self, channel: int) -> None:
        self._channels[channel].flush()

    def newly_late(self) -> int:
        before = self._counted_late
        self._counted_late = sum(channel.late for channel in self._channels.values())
        return self._counted_late - before

    @property
    def holds_back(self) -> bool:
        """A sender whose finals cannot be skipped waits for the second pass."""
        is_ahead = self._seconds - (time.monotonic() - self._began) >= _HEAD_START
        if self._is_file or is_ahead or not self._has_first_pass:
            return any(channel.bottleneck is not None for channel in self._channels.values())
        return False

    def cancel(self) -> None:
        for channel in self._channels.values():
            channel.cancel()
