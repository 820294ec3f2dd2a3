import threading

import numpy as np
import pytest

from stapes.audio.files import AudioReader
from stapes.audio.live import LiveAudio, RawFormat
from stapes.errors import AudioError
from support.recordings import chunk, encode, lossless, wav

AUDIO = bytes(range(1, 241)) * 10
CONTAINERS = {
    "webm": ("webm", "libopus", {"live": True, "cluster_time_limit": "100"}),
    "ogg": ("ogg", "libopus", {"live": True, "page_duration": "100000"}),
    "mp4": ("mp4", "aac", {"live": True, "movflags": "empty_moov", "frag_duration": "100000"}),
    "mp3": ("mp3", "libmp3lame", {"live": True}),
    "adts": ("adts", "aac", {"live": True}),
    "flac": ("flac", "flac", {"live": True}),
    "index last": ("ipod", "aac", {}),
    "adpcm": ("wav", "adpcm_ms", {"live": True}),
}


def heard(audio, data, size):
    pieces = [p for i in range(0, len(data), size) for p in audio.feed(data[i : i + size])]
    return b"".join([*pieces, *audio.finish()])


def recorded(sample_pcm, name):
    container, codec, options = CONTAINERS[name]
    return encode(np.frombuffer(sample_pcm, np.int16)[:64000], container, codec, **options)


def decoders():
    return {thread for thread in threading.enumerate() if thread.name == "stapes-decoder"}


@pytest.mark.parametrize("size", [1, 3, 4097])
@pytest.mark.parametrize("data", [AUDIO, b"RIFF" + AUDIO, b"RI"])
def test_raw_audio_passes_through(data, size):
    audio = LiveAudio("mulaw", 8000, 2)
    assert heard(audio, data, size) == data
    assert audio.format == RawFormat("mulaw", 8000, 2)
    assert not audio.blocking


@pytest.mark.parametrize("size", [1, 3, 4097])
@pytest.mark.parametrize("encoding", ["auto", "pcm_f32le"])
@pytest.mark.parametrize(
    "data",
    [
        wav(AUDIO, 8000, 2),
        wav(AUDIO, 8000, 2, size=0),
        wav(AUDIO, 8000, 2, size=0xFFFFFFFF),
        wav(AUDIO, 8000, 2, size=100),
        wav(AUDIO, 8000, 2, before=chunk(b"bext", b"odd"), after=chunk(b"LIST", b"x" * 31) * 2),
        wav(AUDIO[:400], 8000, 2) + wav(AUDIO[400:], 8000, 2),
    ],
    ids=["plain", "zero", "unknown", "understated", "chunks", "one file a message"],
)
def test_a_wav_header_is_obeyed_and_not_heard(data, encoding, size):
    audio = LiveAudio(encoding)
    assert heard(audio, data, size) == AUDIO
    assert audio.format == RawFormat("pcm_s16le", 8000, 2)
    assert audio.warnings == []


@pytest.mark.parametrize(
    ("name", "encoding", "width"),
    [("24.wav", "pcm_s24le", 3), ("float.wav", "pcm_f32le", 4), ("rf64.wav", "pcm_s16le", 2)],
)
def test_extensible_and_rf64_headers(name, encoding, width):
    audio = LiveAudio("pcm_s16le")
    assert len(heard(audio, lossless(np.arange(999), name, 44100), 7)) == 999 * width
    assert audio.format == RawFormat(encoding, 44100, 1)


def test_a_wav_cut_short_warns():
    audio = LiveAudio()
    assert heard(audio, wav(AUDIO)[:-100], 50) == AUDIO[:-100]
    assert "cut short" in audio.warnings[0]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (wav(AUDIO)[:30], "inside its WAV header"),
        (wav(AUDIO, channels=0), "0 channels"),
        (wav(AUDIO) + wav(AUDIO, 8000), "changes the format"),
        (b"not audio at all " * 300, "not audio"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_streams_name_the_cause(data, cause):
    with pytest.raises(AudioError, match=cause):
        heard(LiveAudio(), data, 100)


@pytest.mark.parametrize("name", CONTAINERS)
@pytest.mark.parametrize("size", [97, 1 << 20])
def test_a_container_in_pieces_equals_the_file(sample_pcm, name, size):
    data, audio = recorded(sample_pcm, name), LiveAudio()
    with AudioReader(data) as reader:
        assert heard(audio, data, size) == np.concatenate(list(reader.blocks())).tobytes()
    assert audio.format == RawFormat("pcm_f32le", reader.sample_rate, 1)


@pytest.mark.parametrize("name", ["webm", "ogg", "mp4", "mp3"])
def test_decoding_keeps_up_with_the_recorder(sample_pcm, name):
    data, audio = recorded(sample_pcm, name), LiveAudio()
    sent = data[: len(data) // 2]
    decoded = b"".join(p for i in range(0, len(sent), 400) for p in audio.feed(sent[i : i + 400]))
    assert len(decoded) + sum(map(len, audio.finish())) > 1.5 * 4 * audio.format.sample_rate
    assert len(decoded) / 4 / audio.format.sample_rate > 1.5


def test_a_small_message_is_decoded_a_little_at_a_time():
    data = encode(np.zeros(16000 * 60), "flac", "flac")
    assert max(map(len, LiveAudio().feed(data))) < 2 * 16000 * 4


@pytest.mark.parametrize("exhaust", [True, False])
def test_closing_ends_the_decoder(sample_pcm, exhaust):
    before, audio = decoders(), LiveAudio()
    pieces = iter(audio.feed(recorded(sample_pcm, "webm")))
    assert list(pieces) if exhaust else next(pieces)
    (thread,) = decoders() - before
    audio.close()
    thread.join(60)
    assert not thread.is_alive()
