"""The native protocol over HTTP: `POST /v1/stream` and `POST /v1/transcribe`."""

import asyncio
import itertools
from collections.abc import AsyncIterable, AsyncIterator
from dataclasses import replace
from typing import IO

from fastapi import APIRouter, Request
from starlette.datastructures import UploadFile
from starlette.responses import PlainTextResponse, Response
from starlette.types import Receive, Scope, Send

from stapes import wire as messages
from stapes.errors import OptionError, StapesError
from stapes.protocols.native.openapi import STREAM_OPERATION, TRANSCRIBE_OPERATION
from stapes.protocols.native.translation import (
    error_message,
    event_message,
    final_message,
    read_options,
)
from stapes.sessions.refusals import BadMessage
from stapes.sessions.service import Upload, collect, service_of
from stapes.sessions.session import Session, SessionOptions
from stapes.text.subtitles import to_srt, to_vtt

router = APIRouter(tags=["recognition"])

_RESPONSE_FORMATS = ("json", "text", "srt", "vtt")
_CONTAINER_TYPES = ("webm", "ogg", "flac", "x-flac", "mpeg", "mp3", "mp4", "aac", "x-m4a")
_HEADERS = [
    (b"content-type", b"application/x-ndjson"),
    (b"cache-control", b"no-store"),
    (b"x-accel-buffering", b"no"),  # nginx would hold the lines back
]


async def messages_of(session: Session) -> AsyncIterator[messages.ServerMessage]:
    chunk = session.model.recognizer.chunk_seconds
    yield messages.Ready(
        session.id, session.model.name, chunk, session.resumable, session.offset, session.tag
    )
    apart = session.options.split_channels or session.channels > 1
    async for channel, event in session:
        yield event_message(event, channel if apart else None, session.finals.get(channel, 0) - 1)


@router.put("/v1/stream", include_in_schema=False)  # what `curl -T` sends
@router.post("/v1/stream", openapi_extra=STREAM_OPERATION, response_class=Response)
async def stream(request: Request) -> Response:
    """Live audio as the body. Events come back as JSON lines while the upload goes on."""
    pairs = request.query_params.multi_items()
    subtype = _media_type(request).partition("/")[2]
    if "encoding" not in request.query_params and subtype in _CONTAINER_TYPES:
        pairs.append(("encoding", "auto"))
    options = read_options(pairs)
    if options.resumable:
        raise OptionError("streams resume over the websocket only")
    return _Duplex(request, options)


class _Duplex(Response):
    """Unlike `StreamingResponse`, leaves the request's body to its one reader."""

    def __init__(self, request: Request, options: SessionOptions) -> None:
        super().__init__()
        self._request, self._options = request, options

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def write(body: bytes, *, more: bool = True) -> None:
            await send({"type": "http.response.body", "body": body, "more_body": more})

        session, last_line = None, b""
        try:
            async with service_of(self._request).open(self._options) as session:
                session.feed(_send_all(self._request.stream(), session))
                await asyncio.sleep(0)  # its first read answers `Expect: 100-continue`
                await send({"type": "http.response.start", "status": 200, "headers": _HEADERS})
                async for message in messages_of(session):
                    await write(messages.encode(message) + b"\n")
        except StapesError as error:
            if session is None:
                raise
            last_line = messages.encode(error_message(error)) + b"\n"
        await write(last_line, more=False)


@router.put("/v1/transcribe", include_in_schema=False)
@router.post("/v1/transcribe", openapi_extra=TRANSCRIBE_OPERATION, response_class=Response)
async def transcribe(request: Request) -> Response:
    """A whole recording, in any common format, as the body or as the file of a form."""
    pairs = request.query_params.multi_items()
    if _media_type(request) != "multipart/form-data":
        return await _transcribe(request, request.stream(), pairs)
    most_fields = service_of(request).settings.max_hotwords + 100
    async with request.form(max_fields=most_fields) as form:
        items = form.multi_items()
        files = [value.file for _, value in items if isinstance(value, UploadFile)]
        if len(files) != 1:
            raise BadMessage(f"the form has {len(files)} files; send one, as in -F file=@call.wav")
        pairs += [(name, value) for name, value in items if isinstance(value, str)]
        return await _transcribe(request, files[0], pairs)


async def _transcribe(
    request: Request, source: IO[bytes] | AsyncIterable[bytes], pairs: list[tuple[str, str]]
) -> Response:
    response_format, others = "json", []
    for name, text in pairs:
        if name == "response_format" or (name == "format" and text in _RESPONSE_FORMATS):
            response_format = text
        else:
            others.append((name, text))
    if response_format not in _RESPONSE_FORMATS:
        raise OptionError(f"response_format must be one of {', '.join(_RESPONSE_FORMATS)}")
    given = dict(others)
    is_raw = given.get("encoding", "auto") != "auto"
    options = read_options(others if "encoding" in given else [*others, ("encoding", "auto")])
    options = replace(options, stream=options.stream.updated(partials=False, progress=False))
    async with service_of(request).open(options, live=False) as session:
        session.feed(_send_all(_pieces(source), session) if is_raw else session.send_file(source))
        upload = await collect(session)

    finals, formatted = upload.transcript.utterances, options.stream.format or "format" not in given
    headers = {"X-Stream-Id": upload.id}
    if response_format == "json":
        body = messages.encode(_transcription(upload, options.split_channels))
        return Response(body, headers=headers, media_type="application/json")
    if upload.warnings:
        headers["X-Warning"] = "; ".join(upload.warnings).encode("unicode_escape").decode()
    if response_format == "text":
        return PlainTextResponse(upload.transcript.text + "\n", headers=headers)
    if response_format == "srt":
        return PlainTextResponse(to_srt(finals, format=formatted), headers=headers)
    return Response(to_vtt(finals, format=formatted), headers=headers, media_type="text/vtt")


def _transcription(upload: Upload, apart: bool) -> messages.Transcription:
    transcript = upload.transcript
    indexes = [itertools.count() for _ in range(upload.channels)]
    finals = [
        final_message(final, final.channel if apart else None, next(indexes[apart * final.channel]))
        for final in transcript.utterances
    ]
    return messages.Transcription(
        text=transcript.text,
        duration=transcript.duration,
        words=[word for final in finals for word in final.words],
        utterances=finals,
        model=upload.model,
        warnings=list(upload.warnings),
        outputs=None if transcript.outputs is None else transcript.outputs.tolist(),
    )


async def _send_all(pieces: AsyncIterable[bytes], session: Session) -> None:
    async for piece in pieces:
        await session.send(piece)


async def _pieces(source: IO[bytes] | AsyncIterable[bytes]) -> AsyncIterator[bytes]:
    if isinstance(source, AsyncIterable):
        async for piece in source:
            yield piece
    else:
        while piece := source.read(1 << 16):
            yield piece


def _media_type(request: Request) -> str:
    return request.headers.get("content-type", "").partition(";")[0].strip().lower()
