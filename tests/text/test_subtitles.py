import io
from itertools import pairwise

import av
import pytest

from stapes.enrich.formatting import format_recording
from stapes.text.subtitles import make_cues, to_srt, to_vtt
from support.finals import spoken

LONG = "the quick brown fox jumps over a remarkably lazy dog " * 6
SAID = [spoken(LONG + "| and then | it slept"), spoken("Yes.", 3700), spoken("no", 3700.4)]
FINALS = list(format_recording(SAID))
CUES = list(make_cues([FINALS]))


def test_cues_are_readable_and_lose_no_word():
    cues = CUES
    lines = [line for cue in cues for line in cue.lines]
    assert " ".join(lines) == " ".join(final.text for final in FINALS)
    assert max(map(len, lines)) <= 42
    assert all(len(cue.lines) <= 2 and 0 < cue.end - cue.start <= 7 for cue in cues)
    assert all(before.end <= after.start for before, after in pairwise(cues))
    assert cues[-1].end - cues[-1].start == pytest.approx(1)


@pytest.mark.parametrize("write", [to_srt, to_vtt])
def test_ffmpeg_reads_the_same_cues(write):
    with av.open(io.BytesIO(write(FINALS).encode())) as file:
        read = [(p.pts / 1000, bytes(p).decode()) for p in file.demux() if p.size]
    assert read == [(round(cue.start, 3), "\n".join(cue.lines)) for cue in CUES]


def test_a_hesitation_does_not_split_a_cue_but_a_stop_or_a_new_speaker_does():
    finals = [spoken("And"), spoken("is it far?", 1.5), spoken("Well,", 3), spoken("no.", 9)]
    finals += [spoken("So", 10, speaker=0), spoken("yes.", 11, speaker=1)]
    lines = [" ".join(cue.lines) for cue in make_cues([finals])]
    assert lines == ["And is it far?", "Well,", "no.", "So", "yes."]


def test_words_never_become_markup():
    finals = [spoken("<b>R&D --> {\\an8}")]
    assert "&lt;b&gt;R&amp;D --&gt;" in to_vtt(finals)
    assert not set("<>{}") & set(to_srt(finals).splitlines()[2])


def test_channels_are_named_and_may_overlap():
    finals = [spoken("Hello there."), spoken("Hi.", 0.1, channel=1)]
    assert "00:00:00.100 --> 00:00:01.100\n<v Channel 1>Hi." in to_vtt(finals)
    assert "[Channel 0] Hello there." in to_srt(finals)


def test_no_words_give_valid_empty_files():
    assert (to_srt([]), to_vtt([])) == ("", "WEBVTT\n\n")
