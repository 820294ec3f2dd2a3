"""The `configure` message, with the embedded model."""

import json

import pytest

from stapes import Final, client
from stapes.client import Client
from stapes.errors import OptionError
from support.server import SECRET, Server, finals, read_messages

MENU = ["he was not", "young man", "operator"]


@pytest.fixture(scope="module")
def english():
    with Server("--secret", SECRET, "--max-hotwords", 5) as server:
        yield server


@pytest.fixture(scope="module")
def turn(sample_pcm):
    return sample_pcm[:96000] + bytes(64000)


def test_a_menu_is_one_stream_and_survives_a_resume(english, recognizer, turn):
    steps = [
        {"hotwords": ["disposed"]},  # before any audio
        turn[:40000],
        {"phrases": MENU},  # within an utterance
        turn[40000:] + turn,
        {"phrases": [], "endpoint_ms": 700},  # after the last snapshot
    ]
    own, expected = recognizer.stream(), []
    with (
        Server("--secret", SECRET, "--snapshot-seconds", 1) as first,
        Client([first.http, english.http]).stream() as stream,
    ):
        for step in steps:
            if isinstance(step, dict):
                stream.configure(**step)
                own.configure(**step)
            else:
                stream.send(step)
                expected += own.accept(step)
        heard, messages = [], iter(stream)
        while len(finals(heard)) < 2:
            heard.append(next(messages))
        first.kill()
        stream.feed([turn])
        heard += messages
    expected += own.accept(turn) + own.finish()
    assert stream.resumes == 1
    assert finals(heard) == finals(expected)
    on_the_menu = [
        set(final.text.split()) <= set(" ".join(MENU).split())
        for final in expected
        if isinstance(final, Final)
    ]
    assert on_the_menu == [False, True, False]


def test_it_outlasts_a_header_and_warns_of_what_it_skips(english, sample_path):
    with Client(english.http, resume_seconds=0).stream(sample_rate=8000) as stream:
        stream.configure(phrases=[*MENU, "x" * 300])
        with pytest.raises(OptionError, match="unknown field `phrase`"):
            stream.configure(phrase="yes")
        stream.feed([sample_path.read_bytes()])
        heard = list(stream)
    assert [m.code for m in heard if isinstance(m, client.Caution)] == ["skipped_hotword"]
    words = {word.word for m in heard if isinstance(m, client.Final) for word in m.words}
    assert {"young", "man"} <= words <= set(" ".join(MENU).split())


@pytest.mark.parametrize(
    ("fields", "code", "cause"),
    [
        ({"sample_rate": 8000}, "bad_message", "sample_rate"),
        ({"phrases": "yes"}, "bad_message", "phrases"),
        ({"endpoint_ms": -1}, "bad_option", "endpoint_ms"),
        ({"hotwords": list("abcdef")}, "bad_option", "takes 5 hotwords"),
    ],
)
def test_a_bad_one_ends_the_stream_after_its_words(english, turn, fields, code, cause):
    with english.connect() as websocket:
        websocket.send(turn[:90000])
        websocket.send(json.dumps({"type": "configure", **fields}))
        *before, error = read_messages(websocket)
    assert (error["code"], cause in error["message"], len(finals(before))) == (code, True, 1)
