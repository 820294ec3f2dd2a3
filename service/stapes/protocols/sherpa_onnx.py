"""The websocket of sherpa-onnx's online server, at `WS /sherpa-onnx`."""

import asyncio
import contextlib
from collections.abc import Sequence
from typing import Any

from fastapi import APIRouter, WebSocket

from stapes.events import Done, Final, Partial, Word
from stapes.protocols import compatibility
from stapes.sessions.refusals import BadMessage
from stapes.sessions.service import service_of
from stapes.sessions.session import Session, SessionEvent, SessionOptions
from stapes.streams.options import StreamOptions

router = APIRouter()

_CLOSING_SECONDS = 2


@router.websocket("/sherpa-onnx")
async def sherpa_onnx(websocket: WebSocket) -> None:
    await websocket.accept()
    await serve(websocket, await compatibility.receive_in_time(websocket))


async def serve(websocket: WebSocket, first: str | bytes, silence: int = 0) -> None:
    """`silence` counts the zero bytes that came before `first`."""
    service, results = service_of(websocket), Results()
    rate = service.model().recognizer.sample_rate
    stream = StreamOptions(
        encoding="pcm_f32le",
        sample_rate=rate,
        partial_words=True,
        refine=compatibility.refine(websocket),
    )
    async with service.open(SessionOptions(protocol="sherpa_onnx", stream=stream)) as session:
        session.feed(_read(websocket, session, first, silence))
        async for _, event in session:
            if result := results.after(event):
                await compatibility.send_json(websocket, result)
        await websocket.send_text("Done!")
    # It is the client that closes, and some take the server's doing so for an error.
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(compatibility.receive(websocket), _CLOSING_SECONDS)
    await websocket.close()


async def _read(websocket: WebSocket, session: Session, message: str | bytes, silence: int) -> None:
    for piece in compatibility.silence(silence):
        await session.send(piece)
    while isinstance(message, bytes):
        await session.send(message)
        message = await compatibility.receive(websocket)
    if message != "Done":
        raise BadMessage("send float32 samples as binary messages, and then the text Done")


class Results:
    """Words a stream's events as segments. A token is a whole word."""

    def __init__(self) -> None:
        self._segment, self._start = 0, 0.0
        self._ended = False

    def after(self, event: SessionEvent) -> dict[str, Any] | None:
        match event:
            case Partial():
                return self.result(event.words)
            case Final():
                self._ended = event.reason == "end"
                result = self.result(event.words) | {"is_final": True, "is_eof": self._ended}
                self._segment, self._start = self._segment + 1, event.end
                return result
            case Done() if not self._ended:
                return self.result(()) | {"is_final": True, "is_eof": True}
        return None

    def result(self, words: Sequence[Word]) -> dict[str, Any]:
        return {
            "text": " ".join(word.word for word in words),
            "tokens": [" " + word.word for word in words],
            "timestamps": [round(max(word.start - self._start, 0.0), 3) for word in words],
            "ys_probs": [compatibility.log_confidence(word) for word in words],
            "lm_probs": [],
            "context_scores": [],
            "words": [],
            "segment": self._segment,
            "start_time": self._start,
            "is_final": False,
            "is_eof": False,
        }
