"""Unusual recordings through the server's own doors. tests/audio has the decoding itself."""

import httpx
import numpy as np
import pytest

from support.recordings import encode, with_tracks
from support.server import PATIENCE, finals


@pytest.fixture(scope="module")
def speech(sample_pcm):
    return np.frombuffer(sample_pcm, "<i2")[:48000]


def post(server, path, **request):
    return httpx.post(server.http + path, timeout=PATIENCE, trust_env=False, **request)


def test_another_track_is_named_and_can_be_chosen_on_each_route(server, letters, speech):
    data = with_tracks({"deu": speech[::-1].copy(), "eng": speech}, "matroska", "flac")
    wanted = letters.transcribe(speech).text
    for path, request, chosen in (
        ("/v1/transcribe", {"content": data}, {"params": {"track": 1}}),
        ("/v1/listen", {"content": data}, {"params": {"track": 1}}),
        ("/v1/audio/transcriptions", {"files": {"file": data}}, {"data": {"track": "1"}}),
    ):
        reply = post(server, path, **request)
        assert "only track 0 of 2" in reply.headers.get("X-Warning", reply.text)
        reply = post(server, path, **request, **chosen)
        assert (reply.status_code, reply.headers.get("X-Warning")) == (200, None)
        assert "only track" not in reply.text
    assert post(server, "/v1/transcribe?track=1", content=data).json()["text"] == wanted
    assert any("only track 0" in m.get("message", "") for m in server.stream(data, encoding="auto"))
    assert finals(server.stream(data, encoding="auto", track=1)) == finals(
        server.stream(speech.tobytes())
    )


@pytest.mark.parametrize("form", [("wav", "pcm_s16le"), ("flac", "flac")])
def test_joined_surround_files_give_the_same_words_every_way(server, letters, speech, form):
    channels = np.stack([np.roll(speech, 999 * i) for i in range(6)], axis=1)
    data = encode(channels, *form) * 2
    wanted = letters.transcribe(data)
    assert wanted.duration == 6
    assert post(server, "/v1/transcribe", content=data).json()["text"] == wanted.text
    for encoding in ("auto", "pcm_s16le"):
        heard = [m["text"] for m in server.stream(data, encoding=encoding) if m["type"] == "final"]
        assert " ".join(heard) == wanted.text
