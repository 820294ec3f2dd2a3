import io
import threading

import av
import numpy as np
import pytest

from stapes.audio.files import AudioReader, TooLong, read_audio
from stapes.audio.live import LiveAudio
from stapes.errors import AudioError, StapesError
from support.hearing import read
from support.recordings import Pipe, encode, wav


def test_a_declared_length_past_the_limit_is_refused_on_opening(speech):
    data = bytearray(encode(speech, "flac", "flac"))
    data[22:26] = (13 * 3600 * 16000).to_bytes(4)
    with pytest.raises(TooLong, match="longer than 3600 s"):
        AudioReader(bytes(data), max_seconds=3600)


def test_a_length_that_nothing_declares_is_refused_on_the_way(speech):
    with (
        AudioReader(Pipe(wav(speech.tobytes(), size=0)), max_seconds=2) as reader,
        pytest.raises(TooLong),
    ):
        list(reader.blocks())


def test_a_wav_is_not_refused_for_audio_that_it_lacks(speech):
    assert len(read(wav(speech.tobytes(), size=10**9), max_seconds=5)[0]) == len(speech)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (wav(bytes(4000), rate=100_000_000), "100000000 Hz"),
        (wav(bytes(4000), rate=1), "at 1 Hz"),
        (b".snd" + np.array([24, 4000, 3, 10**8, 1], ">u4").tobytes() + bytes(4000), "00000 Hz"),
        (wav(bytes(4000), channels=1000), "1000 channel"),
        (wav(bytes(4000), tag=0x1234), "format 0x1234"),
        (wav(bytes(4000), channels=0), "0 channels"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refused_header_says_what_is_unsupported(data, cause):
    with pytest.raises(AudioError, match=cause):
        AudioReader(data)
    audio = LiveAudio()
    with pytest.raises(AudioError, match=cause):
        [*audio.feed(data), *audio.finish()]


@pytest.mark.parametrize("form", [("wav", "pcm_s16le"), ("ogg", "libopus")])
def test_another_thread_can_stop_the_reading(speech, form):
    stop, data = threading.Event(), encode(speech, *form)
    with AudioReader(data, stop=stop) as reader:
        blocks = reader.blocks(0.5)
        next(blocks)
        stop.set()
        with pytest.raises(StapesError, match="stopped"):
            next(blocks)
    with pytest.raises(StapesError, match="stopped"):
        AudioReader(data, stop=stop)


@pytest.mark.parametrize("fault", [TypeError("argument"), av.error.BugError(1, "a bug")])
def test_a_fault_of_the_library_is_not_blamed_on_the_file(speech, monkeypatch, fault):
    def fail(*_, **__):
        raise fault

    data = encode(speech, "flac", "flac")
    monkeypatch.setattr(av, "open", fail)
    with pytest.raises((TypeError, StapesError)) as raised:
        AudioReader(data)
    assert not isinstance(raised.value, AudioError)


def test_plain_wav_needs_no_ffmpeg(speech, monkeypatch):
    monkeypatch.delattr(av, "open")
    np.testing.assert_array_equal(read_audio(io.BytesIO(wav(speech.tobytes()))), speech / 32768)


def test_read_audio_logs_what_it_left_out(speech, caplog):
    read_audio(wav(speech.tobytes(), size=10**6))
    assert "cut short" in caplog.text
