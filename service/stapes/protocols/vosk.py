"""The websocket of vosk-server, at `WS /vosk`. Each binary message gets exactly one reply."""

from typing import Any

from fastapi import APIRouter, WebSocket

from stapes.events import Done, Final, Flushed, Partial, Synced
from stapes.protocols import compatibility
from stapes.sessions.refusals import BadMessage
from stapes.sessions.service import service_of
from stapes.sessions.session import Caution, Session, SessionEvent, SessionOptions
from stapes.streams.options import StreamOptions

router = APIRouter()

_KNOWN = ("sample_rate", "words", "max_alternatives", "phrase_list", "model")


@router.websocket("/vosk")
async def vosk(websocket: WebSocket) -> None:
    await websocket.accept()
    await serve(websocket, await compatibility.receive_in_time(websocket))


async def serve(websocket: WebSocket, first: str | bytes, silence: int = 0) -> None:
    """`silence` counts the zero bytes that came, and were answered, before `first`."""
    config: dict[str, Any] = {}
    while isinstance(first, str) and "config" in (request := compatibility.read_object(first)):
        config |= compatibility.typed("config", request["config"], dict[str, Any])
        first = await compatibility.receive_in_time(websocket)
    options = read_config(config, compatibility.refine(websocket))
    replies = Replies(
        with_alternatives=options.stream.alternatives > 0,
        with_words=compatibility.typed("words", config.get("words", True), bool),
        warnings=compatibility.no_effect(name for name in config if name not in _KNOWN),
    )
    async with service_of(websocket).open(options) as session:
        session.feed(_read(websocket, session, config, first, silence))
        async for _, event in session:
            if reply := replies.after(event):
                await compatibility.send_json(websocket, reply)
    await websocket.close()


def read_config(config: dict[str, Any], refine: bool | None) -> SessionOptions:
    phrases = compatibility.typed("phrase_list", config.get("phrase_list") or [], list[str])
    stream = StreamOptions().updated(
        sample_rate=compatibility.typed("sample_rate", config.get("sample_rate", 8000), float),
        alternatives=compatibility.typed(
            "max_alternatives", config.get("max_alternatives") or 0, int
        ),
        phrases=[phrase for phrase in phrases if phrase != "[unk]"],
        refine=refine,
    )
    # To Vosk this is a path on the server. Here it can only name a model that is loaded.
    model = compatibility.typed("model", config.get("model") or "", str)
    return SessionOptions(protocol="vosk", stream=stream, model=model, any_model=True)


async def _read(
    websocket: WebSocket,
    session: Session,
    config: dict[str, Any],
    message: str | bytes,
    silence: int,
) -> None:
    for piece in compatibility.silence(silence):
        await session.send(piece)
    while True:
        session.touch()
        if isinstance(message, bytes):
            await session.send(message)
            await session.sync()
        elif "eof" in (request := compatibility.read_object(message)):
            return
        elif "reset" in request:
            await session.flush()
        elif "config" not in request:
            raise BadMessage('send binary audio, {"config": {...}}, {"reset": 1} or {"eof": 1}')
        elif config | compatibility.typed("config", request["config"], dict[str, Any]) != config:
            raise BadMessage("the config cannot change once audio has been sent")
        message = await compatibility.receive(websocket)


class Replies:
    """Gathers a stream's events until one of them completes a client's message."""

    def __init__(self, *, with_words: bool, with_alternatives: bool, warnings: list[str]) -> None:
        self._with_words, self._with_alternatives = with_words, with_alternatives
        self._warnings = warnings
        self._finals: list[Final] = []
        self._partial = ""

    def after(self, event: SessionEvent) -> dict[str, Any] | None:
        match event:
            case Partial():
                self._partial = event.text
            case Final():
                self._finals.append(event)
                self._partial = ""
            case Caution():
                self._warnings.append(event.message)
            case Synced() if not self._finals:
                return self._warned({"partial": self._partial})
            case Synced() | Flushed() | Done():
                return self._warned(self._result())
        return None

    def _result(self) -> dict[str, Any]:
        """A long message can hold several utterances, and still gets one reply."""
        finals, self._finals = self._finals, []
        best: dict[str, Any] = {"text": " ".join(final.text for final in finals)}
        if finals and self._with_words:
            best["result"] = [
                {"word": word.word, "start": word.start, "end": word.end, "conf": word.confidence}
                for final in finals
                for word in final.words
            ]
        if not self._with_alternatives:
            return best
        readings = finals[-1].alternatives if finals else ()
        settled = [final.text for final in finals[:-1]]
        others = [
            {"text": " ".join([*settled, other.text]), "confidence": other.confidence}
            for other in readings[1:]
        ]
        best["confidence"] = readings[0].confidence if readings else 1.0
        return {"alternatives": [best, *others]}

    def _warned(self, reply: dict[str, Any]) -> dict[str, Any]:
        warnings, self._warnings = self._warnings, []
        return reply | {"warnings": warnings} if warnings else reply
