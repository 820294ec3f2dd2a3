"""OpenAI's Realtime API at `WS /v1/realtime`, for transcription, with its beta dialect."""

import asyncio
import base64
import uuid
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from fastapi import APIRouter, WebSocket

from stapes.errors import AudioError, OptionError, StapesError
from stapes.events import Done, Final, Flushed, SpeechEnd, SpeechStart, Synced
from stapes.protocols import compatibility
from stapes.protocols.openai.realtime_settings import RealtimeSettings
from stapes.protocols.openai.transcriptions import error_object, usage
from stapes.protocols.openai.transcriptions import refusal as refusal
from stapes.sessions.refusals import BadMessage, close_code_of
from stapes.sessions.service import service_of
from stapes.sessions.session import Session, SessionEvent

router = APIRouter()

Message: TypeAlias = dict[str, Any]

_TRANSCRIPTION = "conversation.item.input_audio_transcription"


class EmptyBuffer(BadMessage):
    code = "input_audio_buffer_commit_empty"


@router.websocket("/v1/realtime")
async def realtime(websocket: WebSocket) -> None:
    await _Connection(websocket).serve()


def _new_id(kind: str) -> str:
    return f"{kind}_{uuid.uuid4().hex[:24]}"


@dataclass
class _Turn:
    start: float
    end: float | None = None  # set when it is committed
    transcript: str = ""
    id: str = field(default_factory=lambda: _new_id("item"))


class Turns:
    """Words a stream's events as conversation items.

    Several turns can be open, as a second pass finishes one while the next is being spoken.
    Not every `SpeechEnd` has a final, so the caller has each followed by a `Synced`.
    """

    def __init__(self, *, beta: bool) -> None:
        self._item_event = "conversation.item.created" if beta else "conversation.item.added"
        self._open: deque[_Turn] = deque()
        self._stops: deque[float] = deque()  # of speech, each waiting for its `Synced`
        self._previous_id: str | None = None
        self._earlier_seconds = 0.0  # of the connection's earlier streams
        self._committed_until = 0.0
        self._flush_had_words = False

    def messages(self, event: SessionEvent, *, automatic: bool) -> Iterator[Message]:
        match event:
            case SpeechStart():
                self._open.append(_Turn(event.time))
                yield self._speech("started", "audio_start_ms", event.time)
            case SpeechEnd():
                self._stops.append(event.time)
                if self._open:
                    yield self._speech("stopped", "audio_end_ms", event.time)
                    yield from self._commit(self._open[-1], event.time)
            case Synced():
                stop = self._stops.popleft()
                while self._open and self._open[0].end is not None and self._open[0].start <= stop:
                    yield from self._complete(stop)
            case Final():
                yield from self._add(event, automatic)
            case Flushed():
                if not self._open and not self._flush_had_words:
                    self._open.append(_Turn(self._committed_until))
                self._flush_had_words = False
                while self._open and self._open[0].start <= event.processed:
                    yield from self._complete(event.processed)
            case Done():
                while self._open:
                    yield from self._complete(event.duration)
                self._earlier_seconds += event.duration
                self._committed_until = 0.0
                self._stops.clear()

    def discard_uncommitted(self) -> None:
        self._open = deque(turn for turn in self._open if turn.end is not None)

    def _add(self, final: Final, automatic: bool) -> Iterator[Message]:
        while len(self._open) > 1 and (self._open[0].end or 0.0) <= final.start:
            yield from self._complete(final.start)  # its sound held no words after all
        if not self._open:
            self._open.append(_Turn(self._committed_until))
        turn = self._open[0]
        if final.reason == "flush":
            self._flush_had_words = True
            yield from self._commit(turn, final.processed)
        delta = " " * bool(turn.transcript) + final.text
        turn.transcript += delta
        yield _about(turn, "delta", delta=delta)
        if final.reason == "flush" or (automatic and final.reason != "length"):
            yield from self._complete(final.end)

    def _speech(self, change: str, name: str, time: float) -> Message:
        kind, item_id = f"input_audio_buffer.speech_{change}", self._open[-1].id
        return {"type": kind, "item_id": item_id, name: round((self._earlier_seconds + time) * 1e3)}

    def _commit(self, turn: _Turn, end: float) -> Iterator[Message]:
        if turn.end is not None:
            return
        turn.end = self._committed_until = max(end, turn.start)
        link = {"previous_item_id": self._previous_id}
        self._previous_id = turn.id
        yield {"type": "input_audio_buffer.committed", "item_id": turn.id, **link}
        item = {"id": turn.id, "object": "realtime.item", "type": "message", "role": "user"}
        content = {"status": "completed", "content": [{"type": "input_audio", "transcript": None}]}
        yield {"type": self._item_event, "item": item | content, **link}

    def _complete(self, end: float) -> Iterator[Message]:
        turn = self._open.popleft()
        yield from self._commit(turn, end)
        seconds = (turn.end or 0.0) - turn.start
        yield _about(turn, "completed", transcript=turn.transcript, usage=usage(seconds))


def _about(turn: _Turn, news: str, **fields: object) -> Message:
    return {"type": f"{_TRANSCRIPTION}.{news}", "item_id": turn.id, "content_index": 0, **fields}


class _Connection:
    """A run of streams: new settings, or a cleared buffer, end one and start the next."""

    def __init__(self, websocket: WebSocket) -> None:
        self._websocket, self._service = websocket, service_of(websocket)
        self._offered = websocket.scope.get("subprotocols", ())
        header = websocket.headers.get("openai-beta", "")
        beta = "realtime=v1" in header or "openai-beta.realtime-v1" in self._offered
        self._id, self._turns = _new_id("sess"), Turns(beta=beta)
        self._settings = RealtimeSettings(
            beta=beta,
            model=websocket.query_params.get("model"),
            refine=compatibility.refine(websocket),
        )
        self._wanted = self._settings  # differs until a stream has opened with it
        self._request: Message = {}  # the client's event that the next stream answers
        self._accepted = self._has_audio = self._clearing = False

    async def serve(self) -> None:
        try:
            while True:
                await self._run_stream()
        except StapesError as error:
            if not self._accepted:
                raise
            await self._send_error(error)
            await self._websocket.close(close_code_of(error), error.code)

    async def _run_stream(self) -> None:
        syncs: set[asyncio.Task[None]] = set()  # tasks, as a sync waits while the sender does
        try:
            async with self._service.open(self._wanted.options()) as session:
                self._settings, self._has_audio = self._wanted, False
                await self._announce()
                session.feed(self._read(session))
                async for _, event in session:
                    if isinstance(event, SpeechEnd):
                        syncs.add(task := asyncio.create_task(session.sync()))
                        task.add_done_callback(syncs.discard)
                    await self._relay(event)
        except OptionError as error:  # such as keywords that the model cannot take
            if self._wanted is self._settings:
                raise
            await self._send_error(error, self._request)
            self._wanted, self._request = self._settings, {}
        finally:
            for task in syncs:
                task.cancel()

    async def _announce(self) -> None:
        if not self._accepted:
            await self._websocket.accept("realtime" if "realtime" in self._offered else None)
            self._accepted = True
            await self._send(self._settings.event("created", self._id))
        elif self._clearing:
            self._clearing = False
            await self._send({"type": "input_audio_buffer.cleared"})
        elif self._request:
            await self._send(self._settings.event("updated", self._id))
        self._request = {}

    async def _relay(self, event: SessionEvent) -> None:
        if self._clearing:
            if isinstance(event, Final) and event.reason == "end":
                return
            if isinstance(event, Done):
                self._turns.discard_uncommitted()
        for message in self._turns.messages(event, automatic=self._settings.automatic):
            await self._send(message)

    async def _read(self, session: Session) -> None:
        while not self._request:
            text = await compatibility.receive(self._websocket)
            session.touch()
            request: Message = {}
            try:
                request = compatibility.read_object(text)
                await self._obey(request, session)
            except (BadMessage, OptionError, AudioError) as error:
                await self._send_error(error, request)

    async def _obey(self, request: Message, session: Session) -> None:
        match kind := request.get("type"):
            case "input_audio_buffer.append":
                try:
                    audio = base64.b64decode(request.get("audio"), validate=True)  # type: ignore[arg-type]
                except (TypeError, ValueError):
                    raise BadMessage("`audio` must be base64 text") from None
                self._has_audio |= bool(audio)
                await session.send(audio)
            case "input_audio_buffer.commit":
                if not self._has_audio:
                    raise EmptyBuffer("the buffer is empty; append audio before a commit")
                self._has_audio = False
                await session.flush()
            case "input_audio_buffer.clear":
                self._request, self._clearing = request, True
            case "session.update" | "transcription_session.update":
                beta = kind != "session.update"
                wanted = self._settings.updated(request.get("session"), self._service, beta=beta)
                if wanted.options() == self._settings.options():
                    self._settings = self._wanted = wanted
                    await self._send(wanted.event("updated", self._id))
                else:
                    self._request, self._wanted = request, wanted
            case _:
                raise BadMessage(
                    f"this server only transcribes, and has no event {compatibility.shown(kind)}"
                )

    async def _send_error(self, error: StapesError, request: Message | None = None) -> None:
        cause = (request or {}).get("event_id")
        details = error_object(error) | {"event_id": cause if isinstance(cause, str) else None}
        await self._send({"type": "error", "error": details})

    async def _send(self, message: Message) -> None:
        await compatibility.send_json(self._websocket, {"event_id": _new_id("event"), **message})
