import json
from pathlib import Path

import pytest

from stapes.text.scoring import normalise, score


def manifest(*rows):
    Path("set.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return "set.jsonl"


@pytest.fixture(scope="module")
def heard(recognizer, sample_path):
    return recognizer.transcribe(sample_path).text


def test_the_worst_utterances_are_shown_aligned(stapes, sample_path, heard):
    right = {"path": str(sample_path), "text": heard.upper() + "!"}
    run = stapes("eval", manifest(right, right | {"text": f"zebra {heard}"}))
    title, said, shown, *_, summary = run.out.splitlines()
    words = 2 * len(normalise(heard)) + 1
    assert run.status == 0
    assert title.startswith(f"{sample_path}: 1 error")
    assert said.startswith("  said  ZEBRA ")
    assert shown == said.replace("said  ZEBRA", "heard *****")
    assert summary.startswith(f"WER {1 / words:.2%}: 1 error")


def test_a_failed_recording_counts_as_deleted(stapes, sample_path, sample_text, heard):
    rows = {"path": str(sample_path), "text": sample_text}, {"path": "gone.wav", "text": "a b c"}
    run = stapes("eval", manifest(*rows), "--format", "json")
    report, expected = json.loads(run.out), score(sample_text, heard)
    assert (run.status, report["version"], report["failed"]) == (1, 1, 1)
    assert report["wer"] == (expected.errors + 3) / (expected.words + 3)
    assert [one["hypothesis"] for one in report["recordings"]] == [heard, ""]


@pytest.mark.parametrize(("row", "cause"), [({}, "needs a 'text'"), ({"text": " "}, "no words")])
def test_there_must_be_something_to_score_against(stapes, row, cause):
    run = stapes("eval", manifest({"path": "a.wav", **row}))
    assert run.status == 1
    assert cause in run.err
