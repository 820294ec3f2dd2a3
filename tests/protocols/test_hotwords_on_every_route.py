"""One unusable hotword among others: the others work, and the caller is told."""

import base64
import json
from urllib.parse import urlencode

import numpy as np
import pytest
from wyoming.asr import Transcribe

from stapes.audio.resample import resample
from support.dialects import BEARER, ask_wyoming, converse, pieces, wyoming_audio
from support.recordings import wav

GOOD, BAD = "CØLD HEARTED", "?!"
HOTWORDS = [BAD, f"{GOOD}: 3"]


def query(name):
    return urlencode([(name, hotword) for hotword in HOTWORDS])


def everything(response):
    return [response.json(), dict(response.headers)]


def native_websocket(server, http, audio):
    return server.stream(audio, headers=BEARER, hotword=HOTWORDS)


def native_upload(server, http, audio):
    return everything(http.post(f"/v1/transcribe?{query('hotword')}", content=wav(audio, 16000)))


def deepgram_live(server, http, audio):
    path = f"/v1/listen?encoding=linear16&sample_rate=16000&{query('keyterm')}"
    return converse(server, path, *pieces(audio), {"type": "CloseStream"})[0]


def deepgram_prerecorded(server, http, audio):
    return everything(http.post(f"/v1/listen?{query('keyterm')}", content=wav(audio, 16000)))


def openai_upload(server, http, audio):
    form = {"files": {"file": wav(audio, 16000)}, "data": {"keywords[]": HOTWORDS}}
    return everything(http.post("/v1/audio/transcriptions", **form))


def openai_realtime(server, http, audio):
    samples = resample(np.frombuffer(audio, "<i2") / np.float32(32768), 16000, 24000)
    audio = np.round(samples.clip(-1, 0.999) * 32768).astype("<i2").tobytes()
    session = {
        "type": "transcription",
        "audio": {"input": {"transcription": {"keywords": HOTWORDS}}},
    }
    replies, _ = converse(
        server,
        "/v1/realtime?intent=transcription",
        {"type": "session.update", "session": session},
        {"type": "input_audio_buffer.append", "audio": base64.b64encode(audio).decode()},
        {"type": "input_audio_buffer.commit"},
        {"type": "input_audio_buffer.clear"},
        is_last=lambda reply: reply["type"].endswith("cleared"),
    )
    return [reply.get("transcript") or reply.get("warnings") for reply in replies]


def vosk(server, http, audio):
    config = {"config": {"sample_rate": 16000, "phrase_list": [f"HEARTED {BAD} CØLD", "[unk]"]}}
    return converse(server, "/", config, *pieces(audio, 8000), {"eof": 1})[0]


NATIVE = [native_websocket, native_upload]
OTHERS = [deepgram_live, deepgram_prerecorded, openai_upload, openai_realtime, vosk]


@pytest.mark.parametrize("route", [*NATIVE, *OTHERS])
def test_the_others_work_and_the_caller_is_told(route, server, http, sample_pcm):
    replies = json.dumps(route(server, http, sample_pcm), ensure_ascii=False)
    assert GOOD in replies
    assert f"skipped '{BAD}" in replies


def test_wyoming_keeps_the_other_names(server, sample_pcm):
    request = Transcribe(transcript_names=HOTWORDS)
    assert GOOD in ask_wyoming(server, request, *wyoming_audio(sample_pcm))[0].data["text"]
