"""A session's streams in the engine: one, or one for each channel."""

import asyncio
import contextlib
import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from stapes.audio.live import RawFormat
from stapes.audio.pcm import SAMPLE_BYTES
from stapes.events import Notice
from stapes.streams.options import StreamOptions

if TYPE_CHECKING:
    from stapes.engine import Handle
    from stapes.sessions.models import Model
    from stapes.streams.stream import Stream


class Lanes:
    def __init__(
        self, model: "Model", carry: Callable[[int, Sequence[Notice]], None], *, live: bool
    ) -> None:
        self.streams: list[Stream] = []
        self.format: RawFormat | None = None  # set once the streams are in the engine
        self.seconds = 0.0
        self._model, self._carry, self._live = model, carry, live
        self._handles: list[Handle] = []
        self._paced: Sequence[Handle] = ()

    async def prepare(self, options: StreamOptions, split: bool) -> None:
        """Makes the streams, so that bad options show before any audio is sent."""
        self._options, self._split = options, split
        wanted = [options]
        if split:
            wanted = [replace(options, channel=channel) for channel in range(options.channels)]
        recognizer, whole_file = self._model.recognizer, not self._live

        def make() -> list["Stream"]:
            return [recognizer.stream(each, whole_file=whole_file) for each in wanted]

        is_slow = options.hotwords or options.phrases
        self.streams = await asyncio.to_thread(make) if is_slow else make()

    async def open(self, format: RawFormat) -> None:
        """Starts recognising. A header or container may have changed the format."""
        if format != _format_of(self._options):
            options = replace(
                self._options,
                encoding=format.encoding,
                sample_rate=format.sample_rate,
                channels=format.channels,
            )
            await self.prepare(options, self._split)
        self._enter()

    async def restore(self, snapshots: Sequence[bytes]) -> None:
        restored = map(self._model.recognizer.restore, snapshots)
        self.streams = await asyncio.to_thread(list, restored)
        self._enter()

    def push(self, piece: bytes) -> float:
        """Gives the seconds of audio that it makes, over all lanes."""
        for handle in self._handles:
            handle.push(piece)
        seconds = len(piece) * self._seconds_per_byte
        self.seconds += seconds
        return seconds * len(self._handles)

    def tell(self, order: str) -> None:
        """`sync`, `flush`, `snapshot` or `finish`."""
        for handle in self._handles:
            getattr(handle, order)()

    def backlog(self) -> float:
        if len(paced := self._paced) == 1:
            return paced[0].backlog
        return max((handle.backlog for handle in paced), default=0.0)

    async def wait_below(self, seconds: float) -> None:
        loop = asyncio.get_running_loop()
        for handle in self._paced:
            below = asyncio.Event()
            handle.when_below(seconds, functools.partial(_set_from_thread, loop, below))
            await below.wait()

    def close(self) -> None:
        self.tell("cancel")

    def _enter(self) -> None:
        self.format = format = _format_of(self.streams[0].options)
        per_second: float
        if format.encoding in SAMPLE_BYTES:
            per_second = SAMPLE_BYTES[format.encoding] * format.channels * format.sample_rate
        else:
            per_second = self._model.feature_bytes_per_second
        self._seconds_per_byte = 1 / per_second
        self._handles = [
            self._model.engine.open(stream, functools.partial(self._carry, lane), live=self._live)
            for lane, stream in enumerate(self.streams)
        ]
        # A model that needs the whole recording does not step before its end.
        self._paced = self._handles if self._model.recognizer.can_stream else ()


def _format_of(options: StreamOptions) -> RawFormat:
    return RawFormat(options.encoding, options.sample_rate, options.channels)


def _set_from_thread(loop: asyncio.AbstractEventLoop, event: asyncio.Event) -> None:
    with contextlib.suppress(RuntimeError):  # the loop has closed
        loop.call_soon_threadsafe(event.set)
