"""Files that hold more than their header says: understated, joined end to end, or chained."""

import struct

import numpy as np
import pytest

from stapes.audio.files import AudioReader, read_audio
from stapes.audio.resample import resample
from stapes.errors import AudioError
from support.hearing import heard_every_way, read
from support.recordings import Pipe, chunk, encode, wav

ID3 = b"ID3\3\0\0\0\0\0\x14TIT2" + bytes(16)
FORMATS = [
    ("wav", "pcm_s16le"),
    ("wav", "adpcm_ms"),
    ("flac", "flac"),
    ("ogg", "libopus"),
    ("ogg", "flac"),
    ("webm", "libopus"),
    ("mp3", "libmp3lame"),
    ("ipod", "aac"),
    ("aiff", "pcm_s16be"),
    ("au", "pcm_s16be"),
]


@pytest.mark.parametrize("size", [0, 2, 1001, 32000, 0xFFFFFFFF])
@pytest.mark.parametrize("message", [5, 4097])
def test_audio_past_the_declared_length_is_heard(speech, size, message):
    audio = speech[:20000] if message > 5 else speech[:1000]
    data = wav(audio.tobytes(), size=size)
    samples, _, warnings = heard_every_way(data, message)
    np.testing.assert_array_equal(samples[:, 0], audio / 32768)
    assert bool(warnings) == (size == 32000 and message == 5)


def test_a_compressed_wav_is_heard_past_its_declared_length(speech):
    data = bytearray(encode(speech, "wav", "adpcm_ms"))
    whole, _, _ = read(bytes(data))
    struct.pack_into("<I", data, data.index(b"data") + 4, 2048)
    np.testing.assert_array_equal(heard_every_way(bytes(data))[0], whole)


@pytest.mark.parametrize(
    ("inside", "outside"),
    [
        (chunk(b"acid", b"x" * 25) + chunk(b"LIST", b"x" * 99), b""),
        (b"", chunk(b"LIST", b"x" * 99)),
        (b"", ID3),
        (b"", b"TAG" + b"x" * 125),
    ],
    ids=["chunks", "appended chunk", "ID3v2", "ID3v1"],
)
def test_tags_after_the_audio_are_not_heard(inside, outside):
    audio = bytes(range(255))
    samples, _, warnings = heard_every_way(wav(audio, bits=8, after=inside) + outside, 7)
    assert ((samples[:, 0] * 128 + 128).tolist(), warnings) == (list(audio), [])


@pytest.mark.parametrize(("bits", "tag", "kind"), [(16, 1, ">i2"), (32, 1, ">i4"), (32, 3, ">f4")])
def test_big_endian_wav(speech, bits, tag, kind):
    scale = 2 ** (bits - 1) if tag == 1 else 1
    audio = (speech / 32768 * scale).astype(kind).tobytes()
    header = struct.pack(
        ">4sI4s4sIHHIIHH4sI",
        *(b"RIFX", 36 + len(audio), b"WAVE", b"fmt ", 16, tag, 1, 16000, 2000 * bits),
        *(bits // 8, bits, b"data", len(audio)),
    )
    np.testing.assert_array_equal(heard_every_way(header + audio)[0][:, 0], speech / 32768)


@pytest.mark.parametrize("size", [None, 0xFFFFFFFF, 0])
def test_joined_wavs_may_differ_in_every_way(speech, size):
    first, second = speech[:16000], speech[16000:24000]
    stereo_floats = np.repeat(second / np.float32(32768), 2).tobytes()
    data = wav(first.tobytes(), size=size) + wav(stereo_floats, 8000, 2, tag=3, bits=32)
    samples, _, warnings = heard_every_way(data + wav(first.tobytes()), mix=True)
    wanted = [first / 32768, resample(second / 32768, 8000, 16000), first / 32768]
    np.testing.assert_array_equal(samples[:, 0], np.concatenate(wanted))
    assert warnings == []


@pytest.mark.parametrize("first", [f for f in FORMATS if f[0] not in ("webm", "mp3")], ids="-".join)
@pytest.mark.parametrize("second", [("wav", "pcm_s16le"), ("ogg", "flac")], ids="-".join)
def test_joined_files_may_be_of_different_formats(speech, first, second):
    files = [encode(speech[:16000], *form) for form in (first, second)]
    samples, rate, warnings = heard_every_way(b"".join(files))
    parts = [read_audio(file, rate) for file in files]
    np.testing.assert_allclose(samples[:, 0], np.concatenate(parts), atol=1e-5)
    assert warnings == []


def test_a_wav_header_kept_in_a_flac_is_not_another_file(speech):
    data, kept = encode(speech, "flac", "flac"), b"riff" + wav(b"")
    data = data[:42] + b"\2" + len(kept).to_bytes(3) + kept + data[42:]
    np.testing.assert_array_equal(heard_every_way(data)[0][:, 0], speech / 32768)


@pytest.mark.parametrize("form", FORMATS, ids="-".join)
@pytest.mark.parametrize("live", [False, True])
def test_joined_files_give_each_in_turn(speech, form, live):
    if live and form[0] in ("ipod", "aiff"):
        form = ("mp4", "aac") if form[0] == "ipod" else ("caf", "pcm_s16le")
    options = {"movflags": "empty_moov", "frag_duration": "100000"} if form[0] == "mp4" else {}
    first = encode(speech[:32000], *form, live=live, **options)
    second = encode(np.stack([speech[32000:]] * 2, axis=1), *form, 24000, live=live, **options)
    # From a pipe, FFmpeg leaves the encoder's padding on an MP3 that declares its length.
    hear = read if form[0] == "mp3" and not live else heard_every_way
    samples, rate, warnings = hear(first + second + first, mix=True)
    parts = [read_audio(part, rate) for part in (first, second, first)]
    np.testing.assert_allclose(samples[:, 0], np.concatenate(parts), atol=1e-5)
    assert warnings == []


@pytest.mark.parametrize("form", FORMATS, ids="-".join)
def test_parts_of_joined_files_are_found_by_their_time(speech, form):
    data = encode(speech, *form) + encode(speech[::-1], *form)
    whole, rate, _ = read(data)
    with AudioReader(data) as reader:
        for start in (6.0, 1.5, 3.5):
            part = np.concatenate(list(reader.blocks(1, start, start + 1)))
            near = range(round((start - 0.001) * rate), round((start + 0.001) * rate) + 1)
            assert min(np.abs(whole[at : at + rate] - part).mean() for at in near) < 0.002


@pytest.mark.parametrize(
    "form", [("mpegts", "aac"), ("mpegts", "mp2"), ("mpeg", "mp2")], ids="-".join
)
@pytest.mark.parametrize("copies", [1, 2])
def test_a_broadcast_is_sought_only_if_its_clock_runs_on(speech, form, copies):
    data = encode(np.tile(speech, 14 // copies), *form, bit_rate=64000) * copies
    whole, rate, _ = read(data)
    with AudioReader(data) as reader:
        assert reader.seeks_to(50) == (copies == 1)
        for start in (50.0, 5.0):
            part = np.concatenate(list(reader.blocks(1, start, start + 1)))
            assert np.abs(whole[round(start * rate) :][:rate] - part).mean() < 0.002


def test_joined_transport_streams(speech):
    one = encode(speech, "mpegts", "aac")
    assert len(heard_every_way(one + one)[0]) == 2 * len(read(one)[0])
    other_track = encode(np.tile(speech, 2), "mpegts", "aac", mpegts_start_pid="999")
    assert "only track 0 of 2" in read(one + other_track)[2][0]
    long = encode(np.tile(speech, 4), "mpegts", "aac")
    assert "left out" in read(Pipe(long + other_track))[2][0]


def test_a_joined_file_that_cannot_be_read_is_named_and_the_rest_go_on(speech):
    good = encode(speech, "ogg", "flac")
    samples, _, (warning,) = heard_every_way(good + good[:28] + bytes(300) + b"OggS\0\0" + good)
    assert len(samples) == 2 * len(speech)
    assert "joined on at 4.0 s was left out" in warning


def test_channels_that_cannot_stay_apart_are_named(speech):
    data = wav(speech.tobytes()) + wav(speech.tobytes(), channels=2)
    assert "number of channels changes" in heard_every_way(data)[2][0]


def test_a_part_outside_the_recording_is_not_passed_over(speech):
    with AudioReader(wav(speech.tobytes())) as reader:
        with pytest.raises(AudioError, match=r"no audio at 9 s; it ends at 4\.0 s"):
            list(reader.blocks(1, 9, 10))
        assert sum(map(len, reader.blocks(1, 3, 10))) == 16000
    assert "before the 10 s" in reader.warnings[0]
