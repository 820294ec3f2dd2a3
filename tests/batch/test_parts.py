"""Entries of a manifest that name a part of a recording."""

import json
from pathlib import Path

import numpy as np
import pytest

from stapes.batch.manifests import read_manifest
from support.recordings import lossless

MANIFESTS = {
    "a.jsonl": '{"path": "a.flac", "offset": 0, "duration": 3}\n{"path": "a.flac", "offset": 3}',
    "a.csv": "Path;Offset;Duration\na.flac;0;3,0\na.flac;0:03;\n",
    "wav.scp": "talk a.flac\n",
}


@pytest.fixture(autouse=True)
def files(stapes, speech):
    Path("a.flac").write_bytes(lossless(speech, "a.flac"))
    Path("segments").write_text("one talk 0.0 3.0\ntwo talk 3.0 -1\n")
    for name, text in MANIFESTS.items():
        Path(name).write_text(text)


def results(run):
    assert run.status == 0
    return [json.loads(line) for line in run.out.splitlines()]


@pytest.mark.parametrize("name", MANIFESTS)
def test_each_part_is_read_alone(stapes, recognizer, clips, name):
    for entry, clip in zip(read_manifest(name), clips, strict=True):
        np.testing.assert_array_equal(entry.read(), clip / 32768)
    first, second = results(stapes("transcribe", name, "-f", "json"))
    wanted = [recognizer.transcribe(clip) for clip in clips]
    assert [first["text"], second["text"]] == [one.text for one in wanted]
    assert (second["offset"], second["duration"]) == (3, len(clips[1]) / 16000)
    assert second["words"][0]["start"] == pytest.approx(3 + wanted[1].words[0].start)


def test_eval_scores_each_segment_against_its_own_text(stapes, recognizer, speech, clips):
    one, two = (recognizer.transcribe(clip).text for clip in clips)
    Path("text").write_text(f"two {two}\none {one}\n")
    (summary,) = results(stapes("eval", "wav.scp", "-f", "json"))
    assert (summary["errors"], summary["duration"]) == (0, len(speech) / 16000)


def test_a_duration_alone_cuts_only_when_it_is_not_the_rounded_length(stapes, speech):
    Path("a.csv").write_text("id,path,duration\nx,a.flac,8\ny,a.flac,8290\nz,a.flac,2\n")
    found = results(stapes("transcribe", "a.csv", "-f", "json"))
    assert [one["duration"] for one in found] == [len(speech) / 16000] * 2 + [2]
    assert [bool(one["warnings"]) for one in found] == [False, False, True]
    assert [len(entry.read()) for entry in read_manifest("a.csv")] == [len(speech)] * 2 + [32000]


def test_an_offset_past_the_end_fails(stapes):
    Path("a.csv").write_text("path,offset\na.flac,3000\n")
    run = stapes("transcribe", "a.csv")
    assert run.status == 1
    assert "a.flac [3000-end]: there is no audio at 3000 s" in run.err


def test_a_split_part_stays_inside_its_span(stapes, speech, monkeypatch):
    monkeypatch.setattr("stapes.batch.splitting.SHORTEST_PART", 12.0)
    Path("a.flac").write_bytes(lossless(np.tile(speech, 5), "a.flac"))
    Path("a.csv").write_text("path,offset,duration\na.flac,10,25\n")
    (one,) = results(stapes("transcribe", "a.csv", "-f", "json", "--split", "--workers", 1))
    assert one["duration"] == 25
    assert 10 <= one["words"][0]["start"] < 12
    assert 33 < one["words"][-1]["end"] <= 35.1
