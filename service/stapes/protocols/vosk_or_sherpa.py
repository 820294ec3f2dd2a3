"""`WS /`, where the clients of Vosk and sherpa-onnx both arrive, as neither names a path."""

import numpy as np
from fastapi import APIRouter, WebSocket

from stapes.protocols import compatibility, sherpa_onnx, vosk

router = APIRouter()


@router.websocket("/")
async def pathless(websocket: WebSocket) -> None:
    await websocket.accept()
    message, silence = await compatibility.receive_in_time(websocket), 0
    # Zeros look the same in both, so they get a reply that either client can read.
    while isinstance(message, bytes) and message.count(0) == len(message):
        silence += len(message)
        await compatibility.send_json(
            websocket, {"partial": "", **sherpa_onnx.Results().result(())}
        )
        message = await compatibility.receive_in_time(websocket)
    is_sherpa = message == "Done" if isinstance(message, str) else is_float_audio(message)
    await (sherpa_onnx if is_sherpa else vosk).serve(websocket, message, silence)


def is_float_audio(audio: bytes) -> bool:
    """Read as float32, quiet 16-bit samples are absurdly small and negative ones absurdly large."""
    if len(audio) % 4:
        return False
    # The exponents alone, as arithmetic on such numbers would warn.
    exponents = (np.frombuffer(audio, "<u4") >> 23 & 0xFF).astype(np.int32) - 127
    return bool(-40 <= exponents.max() <= 2)
