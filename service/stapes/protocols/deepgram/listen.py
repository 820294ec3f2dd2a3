"""Deepgram's `/v1/listen`: live over a websocket, and pre-recorded as a POST."""

import hashlib
import statistics
import uuid
from collections import defaultdict
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterator, Sequence
from datetime import UTC, datetime
from typing import Any, TypeAlias

from fastapi import APIRouter, Request, WebSocket
from starlette.responses import JSONResponse, Response
from starlette.websockets import WebSocketState

from stapes.errors import OptionError, StapesError
from stapes.events import (
    Done,
    Final,
    Flushed,
    Partial,
    Progress,
    SpeechEnd,
    SpeechStart,
    Word,
)
from stapes.protocols import compatibility
from stapes.protocols.deepgram.options import Listening, read_query
from stapes.server.process.websocket import offer_audio_to
from stapes.sessions.models import Model
from stapes.sessions.refusals import BadMessage, close_code_of, status_of
from stapes.sessions.service import collect, service_of
from stapes.sessions.session import Session, SessionEvent
from stapes.text.formatting import ends_sentence, format_words

router = APIRouter(tags=["compatibility"])

Message: TypeAlias = dict[str, Any]

_NO_WORD = 0.15  # seconds
_CLOSINGS = {"bad_audio": (1008, "DATA-0000"), "idle": (1011, "NET-0001")}


def refusal(error: StapesError) -> Response:
    code = "INVALID_AUTH" if error.code == "unauthorized" else error.code.upper()
    body = {"err_code": code, "err_msg": str(error), "request_id": str(uuid.uuid4())}
    # Most websocket clients show the headers of a failed handshake, and not its body.
    summary = compatibility.warning_header([str(error)]).get("X-Warning", code)
    return JSONResponse(body, status_of(error), {"dg-error": summary})


class Report:
    """What both routes say about a request and its words."""

    def __init__(self, asked: Listening, session: Session) -> None:
        self.asked, self.session = asked, session
        self.request_id = str(uuid.UUID(session.id))
        self.model_uuid, self.model_info = _model_identity(session.model)
        self.digest = hashlib.sha256()
        self._created = datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")

    def headers(self) -> dict[str, str]:
        warnings = compatibility.warning_header([*self.asked.warnings, *self.session.warnings])
        return {"dg-request-id": self.request_id, **warnings}

    def metadata(self, duration: float) -> Message:
        warnings = [*self.asked.warnings, *self.session.warnings]
        optional = {
            "tags": self.asked.tags,
            "extra": self.asked.extra,
            "warnings": [{"message": warning} for warning in warnings],
        }
        return {
            "transaction_key": "deprecated",
            "request_id": self.request_id,
            "sha256": self.digest.hexdigest(),
            "created": self._created,
            "duration": duration,
            "channels": self.session.channels,
            "models": [self.model_uuid],
            "model_info": {self.model_uuid: self.model_info},
            **{name: value for name, value in optional.items() if value},
        }

    def reading(self, words: Sequence[Word]) -> Message:
        listed = []
        for word in words:
            entry = {
                "word": compatibility.bare(word.word).lower(),
                "start": word.start,
                "end": word.end,
            }
            entry["confidence"] = word.confidence
            if self.asked.options.stream.format:
                entry["punctuated_word"] = word.word
            listed.append(entry)
        confidence = statistics.fmean(word.confidence for word in words) if words else 0.0
        return {"transcript": _text(words), "confidence": round(confidence, 4), "words": listed}


def _model_identity(model: Model) -> tuple[str, Message]:
    info = {"name": model.name, "version": model.fingerprint[:12], "arch": "stapes"}
    return str(uuid.uuid5(uuid.NAMESPACE_OID, model.fingerprint)), info


def _text(words: Sequence[Word]) -> str:
    return " ".join(word.word for word in words)


class LiveReport(Report):
    """Words a live stream's events."""

    def __init__(self, asked: Listening, session: Session) -> None:
        super().__init__(asked, session)
        self._lookahead = session.model.recognizer.describe()["lookahead_ms"] / 1000
        self._fixed_until: dict[int, float] = defaultdict(float)  # all by channel
        self._mid_sentence: dict[int, bool] = defaultdict(bool)
        self._last_word_end: dict[int, float] = {}  # until `UtteranceEnd` has told it
        self._speaking: set[int] = set()
        self._cut_off: set[int] = set()  # the last final was cut for its length, not at a pause
        self._finalized: set[int] = set()

    def messages(self, channel: int, event: SessionEvent) -> Iterator[Message]:
        match event:
            case Progress() if channel not in self._speaking:
                yield from self._utterance_end(channel, event.processed - self._lookahead)
            case Partial():
                words: Sequence[Word] = event.words
                if self.asked.options.stream.format:
                    continues = self._mid_sentence[channel]
                    words = format_words(words, mid_sentence=continues, close=False)
                yield self._results(channel, [self.reading(words)], event.processed)
            case Final():
                yield self._final(channel, event)
            case SpeechStart():
                yield from self._utterance_end(channel, event.time)
                self._speaking.add(channel)
                if self.asked.marks_speech:
                    where = self._where(channel)
                    yield {"type": "SpeechStarted", "channel": where, "timestamp": event.time}
            case SpeechEnd():
                self._speaking.discard(channel)
                if channel in self._last_word_end:  # its final may wait for a second pass
                    self._last_word_end[channel] = event.time
                if channel in self._cut_off and event.time - self._fixed_until[channel] < _NO_WORD:
                    self._cut_off.remove(channel)
                    empty = self._results(channel, [self.reading(())], event.time)
                    yield empty | {"is_final": True, "speech_final": True}
            case Flushed():
                for silent in sorted(set(range(self.session.channels)) - self._finalized):
                    empty = self._results(silent, [self.reading(())], event.processed)
                    yield empty | {"is_final": True, "from_finalize": True}
                self._finalized.clear()
            case Done():
                yield {"type": "Metadata", **self.metadata(event.duration)}

    def _final(self, channel: int, final: Final) -> Message:
        others = [
            {"transcript": other.text, "confidence": other.confidence, "words": []}
            for other in final.alternatives[1:]
        ]
        message = self._results(channel, [self.reading(final.words), *others], final.end)
        self._fixed_until[channel] = self._last_word_end[channel] = final.end
        self._mid_sentence[channel] = not ends_sentence(final.text)
        self._cut_off.discard(channel)
        if final.reason == "length" and self.asked.marks_pauses:
            self._cut_off.add(channel)
        elif final.reason == "flush":
            self._finalized.add(channel)
        return message | {
            "is_final": True,
            "speech_final": self.asked.marks_pauses and final.reason != "length",
            "from_finalize": final.reason == "flush",
        }

    def _results(self, channel: int, alternatives: list[Message], end: float) -> Message:
        start = self._fixed_until[channel]
        model = {"model_uuid": self.model_uuid, "model_info": self.model_info}
        return {
            "type": "Results",
            "channel_index": self._where(channel),
            "start": start,
            "duration": round(max(end - start, 0.0), 3),
            "is_final": False,
            "speech_final": False,
            "from_finalize": False,
            "channel": {"alternatives": alternatives},
            "metadata": {"request_id": self.request_id, **model},
        }

    def _utterance_end(self, channel: int, now: float) -> Iterator[Message]:
        gap, end = self.asked.utterance_end, self._last_word_end.get(channel)
        if gap and end is not None and now - end >= gap:
            del self._last_word_end[channel]
            yield {"type": "UtteranceEnd", "channel": self._where(channel), "last_word_end": end}

    def _where(self, channel: int) -> list[int]:
        return [channel, self.session.channels]


@router.websocket("/v1/listen")
async def live(websocket: WebSocket) -> None:
    service = service_of(websocket)
    asked = read_query(websocket.query_params.multi_items(), service, live=True)
    offered = websocket.scope.get("subprotocols", ())
    scheme = next((name for name in offered if name.lower() in ("token", "bearer")), None)
    try:
        async with service.open(asked.options) as session:
            report = LiveReport(asked, session)
            headers = [(n.lower().encode(), text.encode()) for n, text in report.headers().items()]
            await websocket.accept(scheme, headers)
            session.feed(_read(websocket, session, report))
            async for channel, event in session:
                for message in report.messages(channel, event):
                    await compatibility.send_json(websocket, message)
    except StapesError as error:
        if websocket.application_state is WebSocketState.CONNECTING:
            raise
        code, reason = _CLOSINGS.get(error.code, (close_code_of(error), error.code))
        await compatibility.send_json(websocket, _error(reason, error))
        await websocket.close(code, reason)
    else:
        await websocket.close()


async def _read(websocket: WebSocket, session: Session, report: Report) -> None:
    def take(audio: bytes) -> bool:
        if taken := bool(audio) and session.offer(audio):
            report.digest.update(audio)
        return taken

    offer_audio_to(websocket.scope, take)
    # An empty binary message is the older way to close a stream.
    while (message := await compatibility.receive(websocket)) != b"":
        if isinstance(message, bytes):
            report.digest.update(message)
            await session.send(message)
            continue
        session.touch()
        try:
            kind = compatibility.read_object(message).get("type")
            if kind not in ("KeepAlive", "Finalize", "CloseStream", "Configure"):
                raise BadMessage(f"there is no message of type {compatibility.shown(kind)}")
        except BadMessage as error:
            await compatibility.send_json(websocket, _error("SchemaError", error))
            continue
        if kind == "CloseStream":
            return
        if kind == "Finalize":
            await session.flush()
        elif kind == "Configure":
            failure = {"type": "ConfigureFailure", "code": "CONFIGURE_KEYTERMS_NOT_SUPPORTED"}
            cause = "a stream's options are fixed here; open a new one to change them"
            details = {"request_id": report.request_id, "description": cause}
            await compatibility.send_json(websocket, failure | details)


def _error(variant: str, error: StapesError) -> Message:
    return {"type": "Error", "variant": variant, "description": str(error)}


@router.post("/v1/listen", response_class=Response)
async def prerecorded(request: Request) -> Response:
    """Deepgram's pre-recorded API: the recording as the body, and options in the query."""
    service = service_of(request)
    asked = read_query(request.query_params.multi_items(), service, live=False)
    if request.headers.get("content-type", "").lower().startswith("application/json"):
        raise OptionError("this server downloads nothing; send the recording itself as the body")
    async with service.open(asked.options, live=False) as session:
        report = Report(asked, session)
        body = _observed(request.stream(), report.digest.update)
        session.feed(session.send_file(body) if asked.options.container else _send(body, session))
        transcript = (await collect(session)).transcript

    results: Message = {"channels": []}
    for channel in range(session.channels):
        finals = [final for final in transcript.utterances if final.channel == channel]
        reading = report.reading([word for final in finals for word in final.words])
        if asked.paragraphs:
            reading["paragraphs"] = _paragraphs(finals)
        results["channels"].append({"alternatives": [reading]})
    if asked.utterances:
        results["utterances"] = [
            {"id": str(uuid.uuid4()), "channel": f.channel, "start": f.start, "end": f.end}
            | report.reading(f.words)
            for f in transcript.utterances
        ]
    reply = {"metadata": report.metadata(transcript.duration), "results": results}
    return JSONResponse(reply, headers=report.headers())


async def _observed(
    pieces: AsyncIterable[bytes], observe: Callable[[bytes], None]
) -> AsyncIterator[bytes]:
    async for piece in pieces:
        observe(piece)
        yield piece


async def _send(pieces: AsyncIterable[bytes], session: Session) -> None:
    async for piece in pieces:
        await session.send(piece)


def _paragraphs(finals: Sequence[Final]) -> Message:
    """A paragraph for each utterance."""
    paragraphs = []
    for final in finals:
        cuts = [i for i, word in enumerate(final.words[:-1], 1) if ends_sentence(word.word)]
        parts = [final.words[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True)]
        sentences = [{"text": _text(p), "start": p[0].start, "end": p[-1].end} for p in parts]
        span = {"start": final.start, "end": final.end}
        paragraphs.append({"sentences": sentences, "num_words": len(final.words), **span})
    return {"transcript": "\n\n".join(final.text for final in finals), "paragraphs": paragraphs}
