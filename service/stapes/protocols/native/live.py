"""The native protocol: `WS /v1/stream` here, and its HTTP routes in `native_http`."""

import asyncio
from dataclasses import replace

from fastapi import APIRouter, WebSocket, WebSocketDisconnect
from starlette.responses import Response

from stapes import wire as messages
from stapes.errors import OptionError, StapesError
from stapes.protocols.native import http as native_http
from stapes.protocols.native.translation import (
    error_message,
    read_control,
    read_options,
    read_switch,
)
from stapes.server.process.websocket import offer_audio_to
from stapes.sessions.refusals import BadMessage, Idle, close_code_of, status_of
from stapes.sessions.service import service_of
from stapes.sessions.session import Session, SessionOptions

router = APIRouter()
router.include_router(native_http.router)

_RESUME_SECONDS = 30


def refusal(error: StapesError) -> Response:
    body = messages.encode(error_message(error))
    return Response(body, status_of(error), media_type="application/json")


@router.websocket("/v1/stream")
async def stream(websocket: WebSocket) -> None:
    # Refusals follow the handshake, as a browser cannot read the body of one that failed.
    offered = websocket.scope.get("subprotocols", ())
    await websocket.accept("stapes" if "stapes" in offered else None)
    service, send, encode = service_of(websocket), websocket.send, messages.encode
    try:
        async with service.open(await _options(websocket)) as session:
            offer_audio_to(websocket.scope, session.offer)
            session.feed(_read(websocket, session))
            async for message in native_http.messages_of(session):
                await send({"type": "websocket.send", "text": encode(message).decode()})
    except StapesError as error:
        service.note_refusal(error, protocol="native")
        await websocket.send_text(encode(error_message(error)).decode())
        await websocket.close(close_code_of(error), error.code)
    else:
        await websocket.close()


async def _options(websocket: WebSocket) -> SessionOptions:
    query = websocket.query_params
    options = read_options(pair for pair in query.multi_items() if pair[0] != "resume")
    if not read_switch("resume", query.get("resume", "false")):
        return options
    try:
        first = await asyncio.wait_for(websocket.receive(), _RESUME_SECONDS)
    except TimeoutError:
        raise Idle(f"resume=true, and no snapshot came within {_RESUME_SECONDS} s") from None
    if first["type"] == "websocket.disconnect":
        raise WebSocketDisconnect
    if (text := first.get("text")) and isinstance(message := read_control(text), messages.Resume):
        return replace(options, snapshot=message.snapshot)
    raise BadMessage('with resume=true the first message is {"type": "resume", "snapshot": ...}')


async def _read(websocket: WebSocket, session: Session) -> None:
    while True:
        received = await websocket.receive()
        if (audio := received.get("bytes")) is not None:
            await session.send(audio)
            continue
        if received["type"] == "websocket.disconnect":
            raise WebSocketDisconnect
        session.touch()
        match read_control(received["text"]):
            case messages.End():
                return
            case messages.Flush():
                await session.flush()
            case messages.Save():
                if not session.resumable:
                    raise OptionError("snapshots need a stream of raw audio with resumable=true")
                session.save()
            case messages.Resume():
                raise BadMessage("resume is the first message of a connection with resume=true")
