"""Runs a listing's `stt` as a LiveKit agent does, on one turn."""

import asyncio
import pickle
import sys
from pathlib import Path

from livekit import rtc
from livekit.agents.stt import SpeechEventType
from livekit.agents.utils import http_context


async def main(listing, address, audio):
    exec(listing, names := {})
    assert names["stt"]._opts.endpoint_url.startswith(f"{address}/")
    audio, heard = audio + bytes(64000), []  # the pause that ends the turn
    async with http_context.open(), names["stt"].stream() as stream:
        for start in range(0, len(audio), 640):
            piece = audio[start : start + 640]
            stream.push_frame(rtc.AudioFrame(piece, 16000, 1, len(piece) // 2))
        async for event in stream:
            if event.type == SpeechEventType.END_OF_SPEECH:
                return heard
            if event.alternatives:
                is_final = event.type == SpeechEventType.FINAL_TRANSCRIPT
                heard.append((is_final, event.alternatives[0].text))


question, answer = map(Path, sys.argv[1:])
conversation = asyncio.wait_for(main(**pickle.loads(question.read_bytes())), 120)
answer.write_bytes(pickle.dumps(asyncio.run(conversation)))
