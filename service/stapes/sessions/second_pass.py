"""A session's side of the refiner."""

import asyncio
import functools
import time
from collections import defaultdict
from dataclasses import dataclass
from typing import TYPE_CHECKING

from stapes.events import Final
from stapes.streams.options import StreamOptions

if TYPE_CHECKING:
    from stapes.enrich.refine import Refiner
    from stapes.enrich.refine import SecondPass as ChannelPass

_HEAD_START = 15.0  # seconds; what a resumed stream sends again at once


@dataclass(frozen=True, slots=True)
class Withdrawn:
    """In place of a final that the second pass found to be noise."""

    processed: float


class SecondPass:
    def __init__(self, refiner: "Refiner", options: StreamOptions, *, live: bool) -> None:
        self._live, self._began = live, time.monotonic()
        self._channels: dict[int, ChannelPass] = defaultdict(
            functools.partial(refiner.open, options, live=live)
        )

    def submit(self, channel: int, final: Final) -> asyncio.Future[Final | Withdrawn]:
        refined = asyncio.wrap_future(self._channels[channel].submit(final))
        processed = final.processed

        async def result() -> Final | Withdrawn:
            return await refined or Withdrawn(processed)

        return asyncio.create_task(result())

    def flush(self, channel: int) -> None:
        self._channels[channel].flush()

    def holds_back(self, seconds_taken: float) -> bool:
        """Audio that comes faster than speech waits for the second pass, and skips nothing."""
        if self._live and seconds_taken - (time.monotonic() - self._began) < _HEAD_START:
            return False
        return any(channel.bottleneck is not None for channel in self._channels.values())

    async def keep_up(self) -> None:
        for channel in list(self._channels.values()):
            if (bottleneck := channel.bottleneck) is not None:
                await asyncio.wait([asyncio.wrap_future(bottleneck)])

    def cancel(self) -> None:
        for channel in self._channels.values():
            channel.cancel()
