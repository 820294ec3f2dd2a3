"""Speech in a language that the first pass does not know."""

from itertools import pairwise

import httpx
import numpy as np
import pytest

from stapes import Final, Recognizer, StreamOptions
from stapes.errors import OptionError
from stapes.refine import Refiner
from support.second_pass import Script, reading
from support.server import PATIENCE, SECRET, Server, read_messages
from support.whisper import WHISPER, whisper_folder


@pytest.fixture(scope="module")
def hum():
    """Bursts in which the first pass finds no words, with a pause at 9 s and at 21 s."""
    clock = np.arange(32 * 8000) / 8000
    level = (1.1 + np.sin(2 * np.pi * clock)) * (abs(clock - 9) > 0.3) * (abs(clock - 21) > 0.3)
    return (0.1 * level * np.sin(2 * np.pi * 440 * clock)).astype(np.float32)


def test_all_of_a_file_reaches_the_second_pass_cut_at_pauses(recognizer, hum):
    options = StreamOptions(sample_rate=8000, language="es-MX", keep_audio=True)
    stream = recognizer.stream(options, whole_file=True)
    pieces = stream.accept(hum[:170001])
    stream = recognizer.restore(stream.snapshot())
    pieces += stream.accept(hum[170001:]) + stream.finish()
    assert [piece.end for piece in pieces] == pytest.approx([9, 21, 32], abs=0.15)
    assert all(one.end == other.start and not one.words for one, other in pairwise(pieces))
    np.testing.assert_array_equal(np.concatenate([piece.audio.samples for piece in pieces]), hum)


def test_the_library_gives_whispers_words_and_no_others(hum):
    recognizer, script = Recognizer(threads=1), Script(reading("uno dos"))
    with pytest.raises(OptionError, match="need a second pass"):
        recognizer.transcribe(hum, sample_rate=8000, language="es")
    with Refiner(script, threads=1) as recognizer.refiner:
        transcript = recognizer.transcribe(hum, sample_rate=8000, language="es", format=True)
        assert transcript.text == "Uno dos uno dos uno dos"
        assert {call.language for call in script.calls} == {"es"}
        for changes, cause in [
            ({"language": "xx"}, "does not know"),
            ({"language": "spanish"}, "a code such as"),
            ({"language": "es", "refine": False}, "need a second pass"),
            ({"language": "es", "phrases": ["uno"]}, "phrases"),
        ]:
            with pytest.raises(OptionError, match=cause):
                recognizer.transcribe(hum, **changes)


def test_a_live_stream_shows_nothing_of_the_first_pass(recognizer, sample_pcm):
    stream = recognizer.stream(language="es", keep_audio=True)
    events = stream.accept(sample_pcm) + stream.finish()
    assert {(type(event), event.text) for event in events} == {(Final, "")}


def test_each_request_chooses_its_language(sample_pcm, sample_path):
    def upload(**fields):
        audio = {"file": sample_path.read_bytes()[:96044]}
        fields["response_format"] = "verbose_json"
        url = f"{server.http}/v1/audio/transcriptions"
        return httpx.post(url, data=fields, files=audio, timeout=PATIENCE, trust_env=False).json()

    whisper_folder()
    flags = "--refine", WHISPER, "--refine-threads", 1, "--refine-language", "es"
    with Server(*flags, "--secret", SECRET) as server:
        default, english, unknown = upload(), upload(language="en-GB"), upload(language="xx")
        with server.connect(language="es", resumable="true") as websocket:
            websocket.send(sample_pcm[:3200])
            websocket.send('{"type": "snapshot"}')
            snapshot = read_messages(websocket, "snapshot")[-1]["snapshot"]
            websocket.send('{"type": "configure", "phrases": ["uno"]}')
            assert "phrases need a model" in read_messages(websocket)[-1]["message"]
    assert (default["language"], english["language"]) == ("es", "english")
    assert english["text"].startswith("He was not") and default["text"] != english["text"]
    assert "nor does the second pass" in unknown["error"]["message"]
    with Server("--secret", SECRET) as plain, plain.connect(resume="true") as websocket:
        websocket.send(f'{{"type": "resume", "snapshot": "{snapshot}"}}')
        assert "--refine" in read_messages(websocket)[-1]["message"]
