import contextlib
import io
import random
import socket

import numpy as np
import pytest

from stapes.audio.files import AudioReader, read_audio
from stapes.audio.wav import RawFormat
from stapes.errors import AudioError
from support.recordings import LOSSLESS, Pipe, chunk, encode, lossless, wav

LOSSY = {
    "mp3": ("mp3", "libmp3lame"),
    "opus": ("ogg", "libopus"),
    "webm": ("webm", "libopus"),
    "m4a": ("ipod", "aac"),
    "mulaw": ("wav", "pcm_mulaw"),
    "alaw": ("wav", "pcm_alaw"),
    "u8": ("wav", "pcm_u8"),
    "adpcm": ("wav", "adpcm_ms"),
}


def read(source):
    with AudioReader(source) as reader:
        return np.concatenate(list(reader.blocks())), reader.warnings


@pytest.mark.parametrize("name", LOSSLESS)
@pytest.mark.parametrize("wrap", [bytes, Pipe])
def test_lossless_formats_give_the_samples_exactly(speech, name, wrap):
    stereo = np.stack([speech, speech[::-1]], axis=1)
    samples, warnings = read(wrap(lossless(stereo, name)))
    np.testing.assert_array_equal(samples, stereo / 32768)
    assert warnings == []


@pytest.mark.parametrize("name", LOSSY)
def test_lossy_formats_keep_the_sound_in_place(speech, name):
    data = encode(speech, *LOSSY[name])
    # The MP3 encoder of PyAV 19 declares a delay that is 529 samples too short.
    late = len(read_audio(data)) - len(speech) if name == "mp3" else 0
    assert late in (0, 529)
    assert np.corrcoef(read_audio(data)[late:][:60000], speech[:60000])[0, 1] > 0.9
    assert read(data)[1] == []


@pytest.mark.parametrize("rate", [8000, 11025, 44100, 192000])
def test_any_rate_is_resampled(rate):
    def tone(rate):
        return 0.5 * np.sin(2 * np.pi * 440 * np.arange(rate) / rate)

    samples = read_audio(wav((tone(rate) * 32768).astype("<i2").tobytes(), rate))
    np.testing.assert_allclose(samples[500:15500], tone(16000)[500:15500], atol=0.01)


@pytest.mark.parametrize(
    "header",
    [
        {"size": 0},
        {"size": 0xFFFFFFFF},
        {"size": 0x7FFFF000},
        {"before": chunk(b"JUNK", b"odd"), "after": chunk(b"LIST", b"INFO" + b"x" * 99)},
    ],
)
def test_unknown_lengths_and_extra_chunks(speech, header):
    samples, warnings = read(wav(speech.tobytes(), **header))
    np.testing.assert_array_equal(samples[:, 0], speech / 32768)
    assert warnings == []


@pytest.mark.parametrize("name", ["talk.MP3", "talk.m3u8", "talk", "http:talk %d.png"])
def test_the_name_plays_no_part(speech, tmp_path, name):
    (tmp_path / name).write_bytes(lossless(speech, "a.flac"))
    np.testing.assert_array_equal(read_audio(tmp_path / name), speech / 32768)


def test_an_mp3_with_large_cover_art(speech):
    size = 2_000_000
    tag = b"ID3\3\0\0" + bytes(size >> shift & 127 for shift in (21, 14, 7, 0)) + bytes(size)
    data = encode(speech, *LOSSY["mp3"], id3v2_version="0")
    np.testing.assert_array_equal(read_audio(tag + data), read_audio(data))


@pytest.mark.parametrize(("container", "codec"), [("mp4", "aac"), ("matroska", "flac")])
def test_the_sound_of_a_video_keeps_time_with_its_pictures(speech, container, codec):
    samples, warnings = read(encode(speech, container, codec, video=True, delay=1))
    assert np.corrcoef(samples[16000:76000, 0], speech[:60000])[0, 1] > 0.9
    assert warnings == []


def test_joined_files_may_change_format(speech):
    first = encode(speech, *LOSSY["mp3"], write_xing="0")
    second = encode(np.stack([speech, speech], axis=1), *LOSSY["mp3"], 32000, write_xing="0")
    assert len(read_audio(first + second)) / 16000 == pytest.approx(4 + 2, abs=0.3)


@pytest.mark.parametrize(
    "form", [("wav", "pcm_s16le"), ("flac", "flac"), LOSSY["mp3"], LOSSY["opus"], LOSSY["webm"]]
)
def test_a_file_cut_short_gives_its_start_and_a_warning(speech, form):
    data = encode(speech, *form)
    samples, warnings = read(data[: len(data) * 2 // 3 + 1])
    whole, _ = read(data)
    assert len(whole) / 3 < len(samples) < len(whole)
    np.testing.assert_array_equal(samples[:16000], whole[:16000])
    assert "cut short" in warnings[0]


def test_unusable_files_are_named_with_the_cause(speech, tmp_path):
    causes = {
        b"": "empty",
        b"Dear diary,\n" * 50: "not audio",
        encode(speech, *LOSSY["m4a"])[:5000]: "cut short",
    }
    path = tmp_path / "bad.wav"
    for data, cause in causes.items():
        path.write_bytes(data)
        with pytest.raises(AudioError, match=f"bad.wav: .*{cause}"):
            read_audio(path)
    with pytest.raises(AudioError, match=r"gone\.wav: No such file"):
        read_audio(tmp_path / "gone.wav")


@pytest.mark.parametrize("recognised", [True, False])
def test_playlists_are_never_followed(speech, tmp_path, monkeypatch, recognised):
    if not recognised:
        monkeypatch.setattr("stapes.audio.containers._PLAYLIST_STARTS", ())
    monkeypatch.chdir(tmp_path)
    (tmp_path / "other.wav").write_bytes(wav(speech.tobytes()))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        address = f"http://127.0.0.1:{listener.getsockname()[1]}/other.ts"
        for playlist in (
            "ffconcat version 1.0\nfile other.wav\n",
            f"#EXTM3U\n#EXT-X-TARGETDURATION:4\n#EXTINF:4,\n{address}\n#EXT-X-ENDLIST\n",
        ):
            (tmp_path / "list.m3u8").write_text(playlist)
            with pytest.raises(AudioError, match="playlist" if recognised else "not audio"):
                read_audio("list.m3u8")
        with pytest.raises(BlockingIOError):
            listener.accept()


@pytest.mark.parametrize(
    "form", [("wav", "pcm_s16le"), ("flac", "flac"), *list(LOSSY.values())[:4]]
)
def test_a_part_is_the_same_as_that_stretch_of_the_whole(speech, form):
    data = encode(speech, *form)
    whole, _ = read(data)
    with AudioReader(data) as reader:
        part, rate = np.concatenate(list(reader.blocks(0.5, 2.5, 3.5))), reader.sample_rate
    assert (len(part), reader.warnings) == (rate, [])
    # Matroska's clock counts whole milliseconds.
    starts = range(round(2.499 * rate), round(2.501 * rate) + 1)
    assert min(np.abs(whole[start : start + rate] - part).mean() for start in starts) < 0.002


def test_headerless_audio_is_read_as_described(speech):
    with AudioReader(Pipe(speech.tobytes()), raw=RawFormat("pcm_s16le", 8000, 2)) as reader:
        np.testing.assert_array_equal(np.concatenate(list(reader.blocks())).ravel(), speech / 32768)
    assert (reader.sample_rate, reader.channels) == (8000, 2)


def test_an_open_file_is_read_from_where_it_stands(speech):
    file = io.BytesIO(b"skipped" + lossless(speech, "alac.m4a"))
    file.seek(7)
    np.testing.assert_array_equal(read_audio(file), speech / 32768)


@pytest.mark.parametrize(
    "form", [("wav", "pcm_s16le"), ("flac", "flac"), *list(LOSSY.values())[:4]]
)
def test_damage_gives_audio_or_an_audio_error(speech, form):
    chance, original, decoded = random.Random(1), encode(speech[:40000], *form), 0
    for attempt in range(30):
        data = bytearray(original)
        for _ in range(3):
            data[chance.randrange(60 if attempt % 2 else len(data))] = chance.randrange(256)
        with contextlib.suppress(AudioError), AudioReader(bytes(data)) as reader:
            decoded += sum(map(len, reader.blocks())) > 0
    assert decoded > 5
