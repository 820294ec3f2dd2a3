"""A session's side of the refiner: a second pass for each channel."""

import functools
import time
from collections import defaultdict
from concurrent.futures import Future
from typing import TYPE_CHECKING

from stapes.events import Final
from stapes.streams.options import StreamOptions

if TYPE_CHECKING:
    from stapes.enrich.refine import Refiner, SecondPass

_HEAD_START = 15.0  # seconds; what a resumed stream sends again at once


class SecondPasses:
    def __init__(self, refiner: "Refiner", options: StreamOptions, *, live: bool) -> None:
        self._live, self._began = live, time.monotonic()
        self._channels: dict[int, SecondPass] = defaultdict(
            functools.partial(refiner.open, options, live=live)
        )

    def submit(self, channel: int, final: Final) -> Future[Final | None]:
        """The result is None where there was only noise."""
        return self._channels[channel].submit(final)

    def flush(self, channel: int) -> None:
        self._channels[channel].flush()

    def holds_back(self, seconds_taken: float) -> bool:
        """Audio that comes faster than speech waits for the second pass, and skips nothing."""
        if self._live and seconds_taken - (time.monotonic() - self._began) < _HEAD_START:
            return False
        return any(channel.bottleneck is not None for channel in self._channels.values())

    def cancel(self) -> None:
        for channel in self._channels.values():
            channel.cancel()
