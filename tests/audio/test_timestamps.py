import io

import av
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from stapes.audio.files import AudioReader, TooLong
from stapes.audio.timeline import Timeline
from support.hearing import heard_every_way, read
from support.recordings import encode, matroska

FRAMES, FRAME_MS, CLOCK_START = 60, 20, 10_000_000
seeded = settings(deadline=None, derandomize=True)


def cases(longest_ms):
    """Real gaps before some frames, and one frame with a wrong timestamp."""
    sizes = st.integers(20, 400) | st.integers(20, longest_ms)
    # A gap beside the first or last frames cannot be told from a stray timestamp on them.
    gaps = st.dictionaries(st.integers(3, FRAMES - 4), sizes, max_size=6)
    errors = st.integers(-3000, 3000) | st.integers(-CLOCK_START, 10**9)
    strays = st.tuples(st.integers(0, FRAMES - 1), errors)
    return st.tuples(gaps, strays.filter(lambda stray: stray[0] or stray[1] >= 0))


def true_and_stamped(gaps, stray):
    true = np.cumsum([gaps.get(i, 0) for i in range(FRAMES)]) + FRAME_MS * np.arange(FRAMES)
    stamped = true + CLOCK_START
    stamped[stray[0]] += stray[1]
    return true, stamped


def placed(stamps, **options):
    """Where each frame ends up, in milliseconds."""
    timeline, now, places = Timeline(**options), 0.0, []
    pieces = [p for stamp in stamps for p in timeline.add("frame", stamp / 1000, FRAME_MS / 1000)]
    for piece in [*pieces, *timeline.finish()]:
        places += [now] * isinstance(piece, str)
        now += FRAME_MS if piece == "frame" else 1000 * piece
    return np.array(places), timeline


@settings(seeded, max_examples=300)
@given(cases(5 * 3600_000), st.booleans())
@example(({}, (1, -500)), False)
@example(({9: 500}, (0, 500)), False)
def test_gaps_keep_their_length_and_a_stray_timestamp_moves_no_later_frame(case, live):
    true, stamped = true_and_stamped(*case)
    places, _ = placed(stamped, live=live, clock=lambda: 0)
    others = np.abs(np.arange(FRAMES) - case[1][0]) > 1
    np.testing.assert_allclose(places[others], true[others], atol=16)


@settings(seeded, max_examples=15)
@given(cases(20_000))
@example(({30: 700_000}, (10, 60_000)))
def test_the_same_holds_in_a_file_a_pipe_and_a_live_stream(case):
    true, stamped = true_and_stamped(*case)
    packets = [(int(stamp), np.full(8 * FRAME_MS, i + 1)) for i, stamp in enumerate(stamped)]
    samples, _, warnings = heard_every_way(matroska(packets), size=1 << 16)
    places = np.flatnonzero(samples)[:: 8 * FRAME_MS] / 8
    others = np.abs(np.arange(FRAMES) - case[1][0]) > 1
    np.testing.assert_allclose(places[others], true[others], atol=16)
    assert warnings == []


@pytest.mark.parametrize("live", [False, True])
@pytest.mark.parametrize("error", [59_000, 3000, -59_000])
def test_a_whole_cluster_with_a_wrong_timestamp_moves_nothing(live, error):
    true = FRAME_MS * np.arange(500)
    stamped = true + error * ((true >= 1000) & (true < 6000))
    np.testing.assert_allclose(placed(stamped, live=live, clock=lambda: 0)[0], true, atol=1)


def test_a_live_stream_that_could_not_wait_for_the_jump_back_knows_it():
    true = FRAME_MS * np.arange(600)
    stamped = true + 30_000 * ((true >= 1000) & (true < 11_000))
    assert placed(stamped, live=True, clock=lambda: 0)[1].late_by == pytest.approx(30)
    np.testing.assert_allclose(placed(stamped)[0], true, atol=1)


def test_a_sender_that_really_paused_is_not_kept_waiting():
    now = [0.0]
    timeline, given = Timeline(live=True, clock=lambda: now[0]), []
    for now[0] in (0.0, 0.02, 30.04, 30.06, 30.08):
        given += timeline.add("frame", now[0], 0.02)
    assert given == ["frame", "frame", pytest.approx(30), "frame", "frame", "frame"]


def test_jitter_is_not_filled_and_does_not_spoil_a_gap():
    true = FRAME_MS * np.arange(3000) + 5000 * (np.arange(3000) >= 1000)
    jitter = np.random.default_rng(1).integers(0, 40, 3000) * (true > 0)
    np.testing.assert_allclose(placed(true + jitter)[0], true, atol=40)


def test_gaps_count_after_a_clock_starts_again():
    stamps = [*range(0, 4000, 20), *range(0, 1000, 20), *range(11_000, 12_000, 20)]
    assert placed(stamps)[0][-1] == pytest.approx(4000 + 12_000 - 20)


def test_a_gap_past_the_limit_is_closed_with_a_warning():
    times = [0, 20, 40, *range(7 * 3600_000, 7 * 3600_000 + 100, 20)]
    samples, _, warnings = heard_every_way(matroska([(time, np.ones(160)) for time in times]))
    assert len(samples) == 8 * 160
    assert "skip 7.0 hours" in warnings[0]


def test_gaps_count_towards_the_longest_recording():
    data = matroska([(time, np.ones(160)) for time in (0, 20, 3600_000, 3600_020, 3600_040)])
    with pytest.raises(TooLong):
        read(data, max_seconds=10)


def test_a_length_that_follows_a_stray_timestamp_is_not_a_cut():
    data = matroska([(time, np.ones(160)) for time in (0, 20, 60_000, 60, 80)], declared=60_020)
    assert heard_every_way(data)[2] == []


@pytest.mark.parametrize(
    ("container", "codec", "options"),
    [
        ("matroska", "aac", {}),
        ("mpegts", "aac", {}),
        ("mp4", "aac", {"movflags": "frag_keyframe+delay_moov"}),
    ],
)
def test_a_track_that_starts_late_does_so_live_too(speech, container, codec, options):
    data = encode(speech, container, codec, video=True, delay=2, **options)
    samples, _, warnings = heard_every_way(data)
    assert np.flatnonzero(np.abs(samples) > 0.02)[0] / 16000 == pytest.approx(
        2 + np.flatnonzero(np.abs(speech) > 655)[0] / 16000, abs=0.08
    )
    assert warnings == []


@pytest.mark.parametrize("rate", [16000, 44100])
@pytest.mark.parametrize(
    ("container", "codec"),
    [("asf", "wmav2"), ("avi", "libmp3lame"), ("mpeg", "mp2"), ("flv", "aac"), ("ogg", "flac")],
)
def test_coarse_clocks_add_no_silence(speech, container, codec, rate):
    data = encode(speech, container, codec, rate, bit_rate=64000)
    with av.open(io.BytesIO(data)) as file:
        decoded = sum(frame.samples for frame in file.decode(audio=0))
    assert len(read(data)[0]) == decoded


@pytest.mark.parametrize("sizes", [(4096, 4096), (4096, 1024)])
def test_flac_that_numbers_its_frames_by_sample_keeps_its_length(sizes):
    def with_crc(data, bits, polynomial):
        crc = 0
        for byte in data:
            crc ^= byte << bits - 8
            for _ in range(8):
                crc = (crc << 1 ^ polynomial * (crc >> bits - 1)) % (1 << bits)
        return data + crc.to_bytes(bits // 8)

    frames, total = b"", 0
    for size in sizes * 6:
        header = b"\xff\xf8\x75\x08" + chr(total).encode() + (size - 1).to_bytes(2)
        frames += with_crc(with_crc(header, 8, 0x07) + b"\0\1\0", 16, 0x8005)
        total += size
    form = 16000 << 44 | 15 << 36 | total
    info = min(sizes).to_bytes(2) + max(sizes).to_bytes(2) + bytes(6) + form.to_bytes(8) + bytes(16)
    samples, _, warnings = heard_every_way(b"fLaC\x80\0\0\x22" + info + frames)
    assert (len(samples), warnings) == (total, [])


def test_amr_comfort_noise_is_a_pause():
    speech_frame, comfort_noise, no_data = b"\x04" + bytes(12), b"\x44" + bytes(5), b"\x7c"
    pause = comfort_noise + no_data * 9
    samples, rate, warnings = heard_every_way(b"#!AMR\n" + pause + (speech_frame * 20 + pause) * 2)
    assert (len(samples) / rate, warnings) == (1.4, [])


def test_a_part_after_a_gap_is_found_by_its_time():
    times = [*range(0, 2000, 20), *range(9000, 12_000, 20)]
    with AudioReader(matroska([(time, np.full(160, time)) for time in times])) as reader:
        (part,) = reader.blocks(5, 10.5, 10.54)
    assert part[::160, 0].tolist() == [10_500 / 32768, 10_520 / 32768]
