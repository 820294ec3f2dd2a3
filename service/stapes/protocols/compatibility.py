"""What the protocols of other servers have in common."""

import asyncio
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeVar

import msgspec
from starlette.requests import HTTPConnection
from starlette.websockets import WebSocket, WebSocketDisconnect

from stapes.errors import OptionError
from stapes.events import Word
from stapes.sessions.models import Model
from stapes.sessions.refusals import BadMessage, Idle
from stapes.sessions.service import service_of

T = TypeVar("T")

# Words have gaps between them, so a shorter pause would end an utterance inside a phrase.
SHORTEST_PAUSE_MS = 300
_LONGEST_WARNING = 1000
_PIECE = 1 << 16


async def receive(websocket: WebSocket) -> str | bytes:
    received = await websocket.receive()
    if received["type"] == "websocket.disconnect":
        raise WebSocketDisconnect
    audio: bytes | None = received.get("bytes")
    return str(received["text"]) if audio is None else audio


async def receive_in_time(websocket: WebSocket) -> str | bytes:
    """For the time before a session is open and watches for idleness itself."""
    patience = service_of(websocket).settings.idle_seconds
    try:
        async with asyncio.timeout(patience):
            return await receive(websocket)
    except TimeoutError:
        raise Idle(f"nothing came for {patience:g} s") from None


async def send_json(websocket: WebSocket, message: object) -> None:
    await websocket.send_text(msgspec.json.encode(message).decode())


def read_object(text: str | bytes) -> dict[str, Any]:
    try:
        return msgspec.json.decode(text, type=dict[str, Any])
    except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
        raise BadMessage(f"a message is not a JSON object: {str(error)[:80]}") from error


def typed(name: str, value: object, kind: type[T]) -> T:
    """Also reads numbers and truth values that come as text."""
    try:
        return msgspec.convert(value, kind, strict=False)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise OptionError(f"{name} cannot be {shown(value)}: {str(error)[:80]}") from error


def shown(value: object) -> str:
    return f"{value!r:.60}"


def no_effect(names: Iterable[str]) -> list[str]:
    return [f"{name[:60]} has no effect on this server" for name in dict.fromkeys(names)]


def warning_header(warnings: Sequence[str]) -> dict[str, str]:
    text = "; ".join(warnings).encode("unicode_escape").decode()[:_LONGEST_WARNING].strip()
    return {"X-Warning": text} if text else {}


def pause_ms(name: str, asked: int, warnings: list[str]) -> int:
    if asked < SHORTEST_PAUSE_MS:
        warnings.append(f"{name} is raised to {SHORTEST_PAUSE_MS} ms")
    return max(asked, SHORTEST_PAUSE_MS)


def refine(connection: HTTPConnection) -> bool | None:
    """`?refine=false` is how any client opts out of the second pass."""
    text = connection.query_params.get("refine")
    return typed("refine", text, bool) if text else None


def language_of(model: Model) -> str | None:
    return model.recognizer.bundle.manifest.language


def check_language(model: Model, asked: Sequence[str], warnings: list[str]) -> None:
    """Refuses unless the model's language is among those asked for, if any."""
    wanted = {_without_region(language) for language in asked if language}
    spoken = language_of(model)
    if not wanted or (spoken and _without_region(spoken) in wanted):
        return
    if spoken is None or wanted & {"auto", "multi"}:
        warnings += no_effect(["language"])
        return
    raise OptionError(
        f"the model {model.name} recognises the language {spoken}, not {shown(', '.join(asked))}"
    )


def silence(size: int) -> Iterator[bytes]:
    """So many zero bytes, in pieces."""
    for start in range(0, size, _PIECE):
        yield bytes(min(_PIECE, size - start))


def bare(word: str) -> str:
    """Without the punctuation that formatting put around it."""
    return word.strip('.,;:?!"\u2026') or word


def log_confidence(word: Word) -> float:
    return round(math.log(max(word.confidence, 1e-6)), 4)


def _without_region(language: str) -> str:
    primary = language.lower().replace("_", "-").partition("-")[0]
    return "en" if primary == "english" else primary
