import json
import socket

import numpy as np
import pytest
from wyoming.asr import Transcribe, Transcript
from wyoming.audio import AudioChunk
from wyoming.error import Error
from wyoming.event import read_event
from wyoming.info import Describe, Info, SelectProgram
from wyoming.ping import Ping, Pong

from support.dialects import ask_wyoming, wyoming_audio
from support.server import PATIENCE


def test_describe_and_ping(server, recognizer):
    info, pong = ask_wyoming(server, SelectProgram("stapes"), Describe(), Ping("hi"), answers=2)
    (program,) = Info.from_event(info).asr
    assert program.installed
    assert [model.name for model in program.models] == [recognizer.name, "letters"]
    assert program.models[0].languages == ["en"]
    assert Pong.from_event(pong).text == "hi"


def test_one_transcript_for_each_recording_on_a_connection(server, speech, readable_live):
    events = [Transcribe(name="base-int8", language="en-GB"), *wyoming_audio(speech)]
    first, silent, second = ask_wyoming(server, *events, *wyoming_audio(b""), *events, answers=3)
    assert Transcript.from_event(first) == Transcript(readable_live.text, language="en")
    assert (silent.data["text"], second) == ("", first)


def test_other_widths_and_channels(server, sample_pcm, expect_live):
    wide = (np.frombuffer(sample_pcm, "<i2").astype("<i4") << 16).repeat(2).tobytes()
    (answer,) = ask_wyoming(server, *wyoming_audio(wide, width=4, channels=2))
    assert answer.data["text"] == expect_live(sample_pcm).text


def test_names_are_hotwords_up_to_the_limit(server, sample_pcm, expect_live):
    hints = {"transcript_names": ["Young Man"], "transcript_terms": ["selfish"]}
    (answer,) = ask_wyoming(server, Transcribe(**hints), *wyoming_audio(sample_pcm))
    expected = expect_live(sample_pcm, hotwords=["Young Man", "selfish"])
    assert answer.data["text"] == expected.text

    too_many = Transcribe("letters", transcript_names=["any"] * 1001)
    (answer,) = ask_wyoming(server, too_many, *wyoming_audio(sample_pcm[:3200]))
    assert answer.type == "transcript"
    server.wait_for("options_unused")


def test_a_refusal_reaches_a_client_that_is_still_sending(server, speech):
    (answer,) = ask_wyoming(server, Transcribe(language="nl"), *wyoming_audio(speech * 4))
    assert Error.from_event(answer).code == "bad_option"


def test_the_format_cannot_change(server):
    (answer,) = ask_wyoming(server, *(AudioChunk(rate, 2, 1, b"\0\0") for rate in (16000, 8000)))
    assert "changed" in Error.from_event(answer).text


@pytest.mark.parametrize(
    ("line", "code"),
    [
        ("GET / HTTP/1.1", "bad_message"),
        ("x" * 70_000, "too_large"),
        (json.dumps({"type": "audio-chunk", "payload_length": 10**12}), "too_large"),
        (json.dumps({"type": "audio-chunk", "data_length": -1}), "bad_message"),
        (json.dumps({"type": "audio-start", "data": {"rate": 16000}}), "bad_option"),
    ],
    ids=range(5),
)
def test_broken_framing(server, line, code):
    with socket.create_connection(("127.0.0.1", server.wyoming_port), PATIENCE) as connection:
        connection.sendall(line.encode() + b"\n")
        assert Error.from_event(read_event(connection.makefile("rb"))).code == code
