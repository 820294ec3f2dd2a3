"""Streams saved in mid-utterance go on, also those of an embedded model that has since changed."""

import gzip
import json

import numpy as np
import pytest

from stapes import StreamOptions
from support.server import read_messages
from support.streams import run, words

PLAIN = ["first_utterance", "second_utterance", "hotwords", "after_a_flush", "no_audio_yet"]
CLOSE = 0.25  # seconds by which two models may place one word apart


def read(stored, name):
    return gzip.decompress((stored / "snapshots" / f"{name}.snapshot.gz").read_bytes())


def timed(events):
    return [(word.word, word.start, word.end) for word in words(events)]


def holds(heard, word):
    return any(text == word[0] and abs(start - word[1]) <= CLOSE for text, start, _ in heard)


def assert_goes_on(found, released, today, cut):
    """Of the words that both models hear undisturbed, only the one at the cut may suffer."""
    agreed = [word for word in released if holds(today, word)]
    assert len(agreed) > len(released) / 2
    lost = [word for word in agreed if not holds(found, word)]
    assert len(lost) <= 1, found
    assert all(start - 0.5 <= cut <= end + 0.5 for _, start, end in lost), found
    assert abs(len(found) - len(released)) <= 2, found
    starts = [start for _, start, _ in found]
    assert starts == sorted(set(starts))


@pytest.mark.parametrize("name", PLAIN)
def test_a_plain_snapshot_of_the_embedded_model(name, stored, results, recognizer, sample_pcm):
    released = results["plain"][name]
    stream = recognizer.restore(read(stored, name))
    assert stream.options == StreamOptions(**released["options"])
    assert (stream.offset, stream.duration) == (released["offset"], released["seconds"])

    found = timed(run(stream, [sample_pcm[stream.offset :]]))
    assert stream.duration == len(sample_pcm) / 32_000
    today = timed(run(recognizer.stream(stream.options), [sample_pcm]))
    assert_goes_on(found, released["words"], today, released["seconds"])


@pytest.mark.parametrize("name", PLAIN)
def test_a_restored_stream_can_be_saved_again(name, stored, recognizer, sample_pcm):
    first = recognizer.restore(read(stored, name))
    second, rest = recognizer.restore(first.snapshot()), [sample_pcm[first.offset :]]
    assert timed(run(second, rest)) == timed(run(first, rest))


def resume(server, stored, name, released, sample_pcm, key="first"):
    audio = np.repeat(np.frombuffer(sample_pcm, "<i2"), released["channels"]).tobytes()
    with server.connect({"Authorization": f"Bearer {key}"}, resume="true") as websocket:
        websocket.send(json.dumps({"type": "resume", "snapshot": read(stored, name).decode()}))
        [ready] = read_messages(websocket, "ready")
        kept = {field: released["ready"][field] for field in ("stream_id", "model", "tag")}
        assert (kept | {"offset": released["offset"]}).items() <= ready.items()
        websocket.send(audio[released["offset"] :])
        websocket.send('{"type": "end"}')
        messages = read_messages(websocket)
    assert messages[-1].items() >= released["messages"][-1].items()
    return messages


def spoken(messages, channel=None):
    finals = [m for m in messages if m["type"] == "final" and m.get("channel") == channel]
    return [(w["word"], w["start"], w["end"]) for final in finals for w in final["words"]]


@pytest.mark.parametrize(
    ("name", "key"),
    [("signed_embedded", "first"), ("signed_embedded", "new"), ("signed_channels", "first")],
)
def test_a_signed_snapshot_of_the_embedded_model(
    name, key, server, stored, results, recognizer, sample_pcm
):
    released = results["signed"][name]
    messages = resume(server, stored, name, released, sample_pcm, key)
    today = timed(run(recognizer.stream(), [sample_pcm]))
    cut = released["offset"] / released["channels"] / 32_000
    for channel in (0, 1) if released["channels"] == 2 else (None,):
        assert_goes_on(spoken(messages, channel), spoken(released["messages"], channel), today, cut)
    if name == "signed_embedded":
        assert all("words" in m for m in messages if m["type"] == "partial" and m["text"])


def test_a_signed_snapshot_of_an_unchanged_model_goes_on_exactly(
    server, stored, results, sample_pcm
):
    released = results["signed"]["signed_own_model"]
    messages = resume(server, stored, "signed_own_model", released, sample_pcm)
    assert spoken(messages) == spoken(released["messages"]) != []
    found, expected = (
        [message["index"] for message in each if message["type"] == "final"]
        for each in (messages, released["messages"])
    )
    assert found == expected
