"""uvicorn's websocket, made fit for many small messages.

Audio takes a short cut past ASGI's queue, task switch and two changes to the socket's polling.
And a flood of messages is parsed in turns, so that it cannot stall the other connections.
"""

import time
from collections.abc import Callable
from typing import Any

from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol
from websockets.frames import Frame

_EXTENSION = "stapes.short_cut"
_SLICE_BYTES = 4096
_TURN_SECONDS = 0.001


def offer_audio_to(scope: Any, take: Callable[[bytes], bool]) -> None:
    """Binary messages go to `take` first, and are received as usual if it gives False.

    It is called only while the application waits for a message, so the order holds. Under
    another ASGI server it is never called.
    """
    if (short_cut := scope.get("extensions", {}).get(_EXTENSION)) is not None:
        short_cut["take"] = take


class WebSocketProtocol(WebSocketsSansIOProtocol):
    _take: Callable[[bytes], bool] | None = None
    _unparsed = memoryview(b"")

    def data_received(self, data: bytes) -> None:
        if self._unparsed:
            self._unparsed = memoryview(bytes(self._unparsed) + data)
        elif len(data) <= _SLICE_BYTES:
            super().data_received(data)
        else:
            self._unparsed = memoryview(data)
            self._parse_for_a_turn()

    def _parse_for_a_turn(self, paused: bool = False) -> None:
        deadline = time.monotonic() + _TURN_SECONDS
        while self._unparsed and not self.transport.is_closing():
            if time.monotonic() > deadline:
                self.transport.pause_reading()
                self.loop.call_soon(self._parse_for_a_turn, True)
                return
            data, self._unparsed = self._unparsed[:_SLICE_BYTES], self._unparsed[_SLICE_BYTES:]
            super().data_received(bytes(data))
        self._unparsed = memoryview(b"")
        if paused and not self.read_paused and not self.transport.is_closing():
            self.transport.resume_reading()

    async def run_asgi(self) -> None:
        self._short_cut: dict[Any, Any] = {}
        self.scope["extensions"][_EXTENSION] = self._short_cut
        try:
            await super().run_asgi()
        finally:
            self._short_cut.clear()

    async def receive(self) -> Any:
        self._take = self._short_cut.get("take")
        try:
            return await super().receive()
        finally:
            self._take = None
            if self._unparsed and not self.transport.is_closing():
                self.transport.pause_reading()  # uvicorn resumes once its queue is empty

    def handle_bytes(self, event: Frame) -> None:
        if not (self._take and event.fin and self.queue.empty() and self._take(bytes(event.data))):
            super().handle_bytes(event)
