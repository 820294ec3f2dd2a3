"""A process goes on with the model that it loaded, whatever becomes of the files."""

import subprocess
import sys

from stapes.bundle import Bundle

PROGRAM = """
import sys
from pathlib import Path
from stapes import Recognizer, sample

recognizer = Recognizer(sys.argv[1], threads=1)
for path in Path(sys.argv[1]).iterdir():
    path.open("wb").close()  # as cp begins
stream = recognizer.restore(recognizer.stream(hotwords=["Dashwood"]).snapshot())
recognizer.describe()
events = stream.accept(sample.PATH.read_bytes()[44:]) + stream.finish()
print(events[-1].text)
"""


def test_a_loaded_bundle_can_be_overwritten(tmp_path, recognizer, sample_pcm):
    Bundle.load().save(tmp_path)
    there = subprocess.run(
        [sys.executable, "-c", PROGRAM, tmp_path], capture_output=True, text=True, timeout=300
    )
    expected = recognizer.transcribe(sample_pcm, sample_rate=16_000, hotwords=["Dashwood"])
    assert (there.returncode, there.stdout.strip()) == (0, expected.utterances[-1].text)


def test_saving_in_place_leaves_open_files_as_they_were(tmp_path):
    """So `stapes lm`, which saves this way, is safe even for files that a server has mapped."""
    bundle = Bundle.load().save(tmp_path, files={"notes.bin": b"old"})
    with (tmp_path / "notes.bin").open("rb") as file:
        bundle.save(tmp_path, files={"notes.bin": b"new"})
        assert (file.read(), bundle.path("notes.bin").read_bytes()) == (b"old", b"new")
