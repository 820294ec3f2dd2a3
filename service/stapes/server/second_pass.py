"""A session's side of the refiner."""

import asyncio
import functools
from collections import defaultdict
from dataclasses import dataclass
from typing import TYPE_CHECKING

from stapes.streams.events import Final
from stapes.streams.options import StreamOptions

if TYPE_CHECKING:
    from stapes.refine import Refiner
    from stapes.refine import SecondPass as ChannelPass


@dataclass(frozen=True, slots=True)
class Withdrawn:
    """In place of a final that the second pass found to be noise."""

    processed: float


class SecondPass:
    def __init__(self, refiner: "Refiner", options: StreamOptions, *, live: bool) -> None:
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

    async def keep_up(self) -> None:
        """Holds back a file, whose finals are never skipped."""
        for channel in list(self._channels.values()):
            if (bottleneck := channel.bottleneck) is not None:
                await asyncio.wait([asyncio.wrap_future(bottleneck)])

    def cancel(self) -> None:
        for channel in self._channels.values():
            channel.cancel()
