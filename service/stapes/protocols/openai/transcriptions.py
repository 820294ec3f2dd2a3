"""OpenAI's `POST /v1/audio/transcriptions`."""

import statistics
import zlib
from dataclasses import dataclass
from typing import IO, Any

import msgspec
from fastapi import APIRouter, Request
from starlette.datastructures import FormData, UploadFile
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.types import Receive, Scope, Send

from stapes.errors import OptionError, StapesError
from stapes.events import Final, Transcript
from stapes.protocols import compatibility
from stapes.sessions.refusals import status_of
from stapes.sessions.service import Service, service_of
from stapes.sessions.session import SessionOptions
from stapes.streams.options import StreamOptions
from stapes.text.subtitles import to_srt, to_vtt

router = APIRouter(tags=["compatibility"])

_FORMATS = ("json", "verbose_json", "text", "srt", "vtt")


def error_object(error: StapesError) -> dict[str, Any]:
    kind = "server_error" if status_of(error) >= 500 else "invalid_request_error"
    code = "invalid_api_key" if error.code == "unauthorized" else error.code
    return {"message": str(error), "type": kind, "param": None, "code": code}


def refusal(error: StapesError) -> Response:
    return JSONResponse({"error": error_object(error)}, status_of(error))


def usage(seconds: float) -> dict[str, Any]:
    return {"type": "duration", "seconds": round(seconds, 3)}


@dataclass(frozen=True)
class Order:
    """A checked request."""

    file: IO[bytes]
    options: SessionOptions
    response_format: str
    granularities: set[str]
    streamed: bool
    warnings: list[str]


@router.post("/v1/audio/translations", include_in_schema=False)
async def translations() -> Response:
    raise OptionError("this server does not translate; use /v1/audio/transcriptions")


@router.post("/v1/audio/transcriptions", response_class=Response)
async def transcriptions(request: Request) -> Response:
    """OpenAI's transcription API: a form with `file`, `model` and `response_format`."""
    return _Answer(request)


class _Answer(Response):
    """Does the work while it is being sent, so that the form's file outlives a streamed reply."""

    def __init__(self, request: Request) -> None:
        super().__init__()
        self._request, self._service = request, service_of(request)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        most_fields = self._service.settings.max_hotwords + 100
        async with self._request.form(max_fields=most_fields) as form:
            order = read_order(form, self._service, compatibility.refine(self._request))
            if order.streamed:
                return await self._stream(order, send)
            upload = await self._service.transcribe(order.file, order.options)
        language = compatibility.language_of(self._service.model(upload.model))
        response = _whole_response(order, upload.transcript, language)
        response.headers["x-request-id"] = upload.id
        response.headers.update(compatibility.warning_header([*order.warnings, *upload.warnings]))
        await response(scope, receive, send)

    async def _stream(self, order: Order, send: Send) -> None:
        headers = {"Content-Type": "text/event-stream", "X-Accel-Buffering": "no"}
        headers |= compatibility.warning_header(order.warnings)
        started, deltas = False, list[str]()

        # The status waits for the first event, so that an unreadable file is still a 400.
        async def emit(event: dict[str, Any]) -> None:
            nonlocal started
            if not started:
                started = True
                raw = [(name.lower().encode(), text.encode()) for name, text in headers.items()]
                await send({"type": "http.response.start", "status": 200, "headers": raw})
            body = b"data: " + msgspec.json.encode(event) + b"\n\n"
            await send({"type": "http.response.body", "body": body, "more_body": True})

        try:
            async with self._service.open(order.options, live=False) as session:
                headers["x-request-id"] = session.id
                session.feed(session.send_file(order.file))
                async for _, event in session:
                    if isinstance(event, Final):
                        if await self._request.is_disconnected():
                            return
                        deltas.append(" " * bool(deltas) + event.text)
                        await emit({"type": "transcript.text.delta", "delta": deltas[-1]})
                done: dict[str, Any] = {"type": "transcript.text.done", "text": "".join(deltas)}
                await emit(done | {"warnings": session.warnings} if session.warnings else done)
        except StapesError as error:
            if not started:
                raise
            await emit({"error": error_object(error)})
        await send({"type": "http.response.body", "body": b"data: [DONE]\n\n"})


def read_order(form: FormData, service: Service, refine: bool | None) -> Order:
    file = form.get("file")
    if not isinstance(file, UploadFile):
        raise OptionError("send the recording as the part `file` of a multipart form")
    fields: dict[str, list[str]] = {}
    for name, value in form.multi_items():
        if isinstance(value, str) and value:
            fields.setdefault(name.removesuffix("[]"), []).append(value)

    def take(name: str, default: str) -> str:
        return fields.pop(name, [default])[-1]

    warnings: list[str] = []
    model = service.model(take("model", ""), or_default=True)
    compatibility.check_language(
        model, [take("language", ""), *fields.pop("languages", [])], warnings
    )
    response_format = take("response_format", "json")
    if response_format not in _FORMATS:
        raise OptionError(
            f"response_format must be one of {', '.join(_FORMATS)}, "
            f"not {compatibility.shown(response_format)}"
        )
    granularities = set(fields.pop("timestamp_granularities", []))
    if granularities - {"word", "segment"}:
        raise OptionError("timestamp_granularities takes word and segment")
    if granularities and response_format != "verbose_json":
        warnings.append("timestamp_granularities needs response_format=verbose_json")
    streamed = compatibility.typed("stream", take("stream", "false"), bool)
    if streamed and response_format not in ("json", "text"):
        raise OptionError("stream=true needs the response_format json or text")

    stream = StreamOptions(
        hotwords=fields.pop("keywords", []), format=True, partials=False, refine=refine
    )
    if pause := take(name := "chunking_strategy[silence_duration_ms]", ""):
        asked = compatibility.typed(name, pause, int)
        stream = stream.updated(endpoint_ms=compatibility.pause_ms(name, asked, warnings))
    # These ask for what happens anyway: cuts at pauses, and no sampling.
    take("chunking_strategy", "")
    take("chunking_strategy[type]", "")
    if compatibility.typed("temperature", take("temperature", "0"), float):
        warnings += compatibility.no_effect(["temperature"])
    warnings += compatibility.no_effect(fields)
    options = SessionOptions(protocol="openai", stream=stream, model=model.name)
    return Order(
        file.file, options, response_format, granularities or {"segment"}, streamed, warnings
    )


def _whole_response(order: Order, transcript: Transcript, language: str | None) -> Response:
    match order.response_format:
        case "text":
            return PlainTextResponse(transcript.text + "\n")
        case "srt":
            return PlainTextResponse(to_srt(transcript.utterances))
        case "vtt":
            return PlainTextResponse(to_vtt(transcript.utterances))
    body: dict[str, Any] = {"text": transcript.text, "usage": usage(transcript.duration)}
    if order.response_format == "verbose_json":
        name = "english" if language == "en" else language or "unknown"
        body |= {"task": "transcribe", "language": name, "duration": transcript.duration}
        if "segment" in order.granularities:
            body["segments"] = [_segment(*each) for each in enumerate(transcript.utterances)]
        if "word" in order.granularities:
            body["words"] = [
                {"word": compatibility.bare(word.word), "start": word.start, "end": word.end}
                for word in transcript.words
            ]
    return JSONResponse(body)


def _segment(number: int, final: Final) -> dict[str, Any]:
    text = final.text.encode()
    return {
        "id": number,
        "seek": 0,
        "start": final.start,
        "end": final.end,
        "text": " " + final.text,  # clients join segments with nothing between
        "tokens": [],
        "temperature": 0.0,
        "avg_logprob": statistics.fmean(map(compatibility.log_confidence, final.words)),
        "compression_ratio": len(text) / len(zlib.compress(text)),
        "no_speech_prob": 0.0,
    }
