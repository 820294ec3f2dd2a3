"""Wyoming, the protocol of Home Assistant's voice pipeline: events over plain TCP."""

import asyncio
import contextlib
import logging
from dataclasses import dataclass, replace
from typing import Any

import msgspec

from stapes.errors import AudioError, OptionError, StapesError
from stapes.protocols import compatibility
from stapes.sessions.logs import log
from stapes.sessions.refusals import BadMessage, Idle, TooLarge
from stapes.sessions.service import Service, collect
from stapes.sessions.session import Session, SessionOptions
from stapes.sessions.settings import MEBIBYTE
from stapes.streams.options import StreamOptions

_ENCODINGS = {1: "pcm_u8", 2: "pcm_s16le", 3: "pcm_s24le", 4: "pcm_s32le"}
_LINGER_SECONDS = 30


async def start_wyoming(service: Service, host: str, port: int) -> asyncio.Server:
    async def connected(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            with contextlib.suppress(asyncio.IncompleteReadError, OSError):
                await _Connection(service, reader, writer).serve()
        finally:
            writer.transport.abort()

    return await asyncio.start_server(connected, host, port)


@dataclass(frozen=True)
class Event:
    type: str
    data: dict[str, Any]
    payload: bytes


async def read_event(reader: asyncio.StreamReader, most_bytes: float) -> Event:
    """Raises `IncompleteReadError` when the client has left."""
    try:
        header = compatibility.read_object(await reader.readuntil())
    except asyncio.LimitOverrunError:
        raise TooLarge("an event's first line is over 64 KiB; use data_length") from None
    lengths = [
        compatibility.typed(name, header.get(name) or 0, int)
        for name in ("data_length", "payload_length")
    ]
    if min(lengths) < 0:
        raise BadMessage("data_length and payload_length cannot be negative")
    if sum(lengths) > most_bytes:
        raise TooLarge(f"an event is over {most_bytes / MEBIBYTE:g} MB; send smaller chunks")
    data = compatibility.typed("data", header.get("data") or {}, dict[str, Any])
    if lengths[0]:
        data |= compatibility.read_object(await reader.readexactly(lengths[0]))
    kind = compatibility.typed("type", header.get("type"), str)
    return Event(kind, data, await reader.readexactly(lengths[1]))


def _audio_format(data: dict[str, Any]) -> dict[str, Any]:
    rate, width, channels = (
        compatibility.typed(name, data.get(name), int) for name in ("rate", "width", "channels")
    )
    if width not in _ENCODINGS:
        raise OptionError(f"width must be 1, 2, 3 or 4 bytes, not {compatibility.shown(width)}")
    return {"sample_rate": rate, "encoding": _ENCODINGS[width], "channels": channels}


class _Connection:
    def __init__(
        self, service: Service, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        self._service, self._reader, self._writer = service, reader, writer
        self._most_bytes = service.settings.max_message_mb * MEBIBYTE
        writer.transport.set_write_buffer_limits(0)  # so that an abort loses nothing

    async def serve(self) -> None:
        request: dict[str, Any] = {}
        try:
            while True:
                event = await self._next_in_time()
                if event.type == "transcribe":
                    request = event.data
                elif event.type in ("audio-start", "audio-chunk"):
                    await self._transcribe(request, event)
                    request = {}
                elif event.type == "audio-stop":
                    await self._send("transcript", {"text": ""})
        except StapesError as error:
            self._service.note_refusal(error, protocol="wyoming")
            # Clients read only when they have sent everything, and a reset would lose the error.
            async with asyncio.timeout(_LINGER_SECONDS):
                await self._send("error", {"text": str(error), "code": error.code})
                self._writer.write_eof()
                while await self._reader.read(1 << 16):
                    pass

    async def _transcribe(self, request: dict[str, Any], first: Event) -> None:
        name = compatibility.typed("name", request.get("name") or "", str)
        model, warnings = self._service.model(name, or_default=True), list[str]()
        language = compatibility.typed("language", request.get("language") or "", str)
        compatibility.check_language(model, [language], warnings)
        audio_format = _audio_format(first.data)
        context = compatibility.typed("context", request.get("context") or {}, dict[str, Any])
        refine = False if context.get("refine") is False else None
        stream = StreamOptions(format=True, partials=False, refine=refine, **audio_format)
        plain = SessionOptions(protocol="wyoming", stream=stream, model=model.name)
        hints = [
            hint
            for field in ("transcript_names", "transcript_terms")
            for hint in compatibility.typed(field, request.get(field) or [], list[str])
        ]
        async with contextlib.AsyncExitStack() as stack:
            try:
                hotwords = hints[: self._service.settings.max_hotwords]
                hinted = replace(plain, stream=stream.updated(hotwords=hotwords))
                session = await stack.enter_async_context(self._service.open(hinted))
            except OptionError:
                # A home sends its names unasked, and must be heard even if they cannot be used.
                session = await stack.enter_async_context(self._service.open(plain))
                warnings.append("transcript_names and transcript_terms could not be used")
            if warnings:
                log("options_unused", logging.WARNING, stream_id=session.id, warnings=warnings)
            session.feed(self._read_audio(session, first, audio_format))
            answer = {"text": (await collect(session)).transcript.text}
            if spoken := compatibility.language_of(model):
                answer["language"] = spoken
            await self._send("transcript", answer)

    async def _read_audio(self, session: Session, event: Event, format: dict[str, Any]) -> None:
        while event.type != "audio-stop":
            session.touch()
            if event.type == "audio-chunk":
                if _audio_format(event.data) != format:
                    raise AudioError("the rate, width or channels changed before audio-stop")
                await session.send(event.payload)
            event = await self._next()

    async def _next_in_time(self) -> Event:
        patience = self._service.settings.idle_seconds
        try:
            async with asyncio.timeout(patience):
                return await self._next()
        except TimeoutError:
            raise Idle(f"nothing came for {patience:g} s") from None

    async def _next(self) -> Event:
        """Answers what can be asked at any time. Unknown events are dropped, as Wyoming says."""
        event = await read_event(self._reader, self._most_bytes)
        if event.type == "ping":
            await self._send("pong", {"text": event.data.get("text")})
        elif event.type == "describe":
            await self._send("info", {"asr": [self._program()]})
        return event

    def _program(self) -> dict[str, Any]:
        def artifact(name: str, description: str) -> dict[str, Any]:
            credit = {"name": "stapes", "url": ""}
            return {"name": name, "description": description, "attribution": credit}

        installed = {"installed": True, "version": None}
        models = [
            artifact(name, name)
            | installed
            | {"languages": [compatibility.language_of(model) or "en"]}
            for name, model in self._service.models.items()
        ]
        return artifact("stapes", "Streaming speech recognition") | installed | {"models": models}

    async def _send(self, kind: str, data: dict[str, Any]) -> None:
        body = msgspec.json.encode(data)
        header = msgspec.json.encode({"type": kind, "data_length": len(body)})
        self._writer.write(header + b"\n" + body)
        await self._writer.drain()
