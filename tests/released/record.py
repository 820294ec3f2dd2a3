"""Stores what the installed release writes, and its interface, for later releases to be held to.

Run it once for a release, with that release installed: `python tests/released/record.py FOLDER`.
Never remake a stored folder.
"""

import dataclasses
import gzip
import importlib
import inspect
import json
import os
import shutil
import sys
import tempfile
import wave
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

import stapes
from stapes import Recognizer, sample
from stapes.cli import COMMANDS, main
from support import surface
from support.server import SECRET, Server, read_messages, transcript
from support.streams import finals, run

# Module by module: the public names, or None for its `__all__`.
PUBLIC = {
    "stapes": None,
    "stapes.audio.files": ["AudioReader", "read_audio"],
    "stapes.bundle": None,
    "stapes.cli": ["main"],
    "stapes.client": None,
    "stapes.cluster.serve": None,
    "stapes.errors": [name for name in stapes.__all__ if name.endswith("Error")],
    "stapes.features": None,
    "stapes.native.ops": ["instruction_sets", "register"],
    "stapes.refine": None,
    "stapes.sample": ["PATH", "TEXT"],
    "stapes_export": None,
    "stapes_export.variants": None,
    "stapes_models.nd4j": None,
    "stapes_models.nn": None,
    "stapes_models.paddle": None,
    "stapes_models.reference": ["run_stack"],
    "stapes_models.stack": [
        *("Activation", "Bidirectional", "Conv2d", "LayerNorm"),
        *("Linear", "Lstmp", "Residual", "RowConv"),
    ],
}
NOT_BUILT_BY_USERS = ("Stream", "LiveStream", "AsyncLiveStream", "Bundle")

HOTWORDS = {"hotwords": ["selfish:2", "cold hearted"], "hotword_boost": 1.5}
# Name: options, and the bytes taken in before a flush, if any, and before the snapshot.
PLAIN = {
    "first_utterance": ({}, None, 56_001),
    "second_utterance": ({"endpoint_ms": 400, "partial_words": True}, None, 176_000),
    "hotwords": (HOTWORDS | {"alternatives": 2, "format": True}, None, 160_001),
    "after_a_flush": ({"keep_audio": True, "speech_events": True}, 96_000, 144_000),
    "no_audio_yet": ({"max_utterance_ms": 4000}, None, 0),
}
TINY = ["--width", 16, "--cells", 16, "--blocks", 1, "--rows", 4, "--threads", 1]

with wave.open(str(sample.PATH)) as recording:
    PCM = recording.readframes(recording.getnframes())


def command(*arguments):
    assert not main([str(argument) for argument in arguments])


def interface():
    names = {}
    for module, public in PUBLIC.items():
        for name in public or importlib.import_module(module).__all__:
            value = surface.find(f"{module}:{name}")
            names[f"{module}:{name}"] = entry = {}
            is_error = inspect.isclass(value) and issubclass(value, Exception)
            if inspect.isclass(value):
                entry["members"] = surface.members(value)
            if is_error:
                entry["bases"] = [base.__name__ for base in value.__mro__]
            elif (inspect.isclass(value) or inspect.isfunction(value)) and (
                name not in NOT_BUILT_BY_USERS
            ):
                entry["parameters"] = surface.parameters(value)
    return {"names": names, "commands": {name: surface.command_line(name) for name in COMMANDS}}


def plain_snapshots(folder):
    recognizer, facts = Recognizer(threads=1), {}
    for name, (options, flushed_at, saved_at) in PLAIN.items():
        stream = recognizer.stream(**options)
        if flushed_at:
            stream.accept(PCM[:flushed_at])
            stream.flush()
        stream.accept(PCM[flushed_at or 0 : saved_at])
        (folder / f"{name}.snapshot.gz").write_bytes(gzip.compress(stream.snapshot(), mtime=0))
        facts[name] = {
            "options": dataclasses.asdict(stream.options),
            "offset": stream.offset,
            "seconds": stream.duration,
            "words": [
                [word.word, word.start, word.end]
                for final in finals(run(stream, [PCM[saved_at:]]))
                for word in final.words
            ],
        }
    return facts


def signed_snapshots(folder):
    cases = {
        "signed_embedded": (1, 176_001, {"hotword": "selfish:2", "partial_words": "true"}),
        "signed_channels": (2, 120_000, {"channels": 2, "split_channels": "true"}),
        "signed_own_model": (1, 70_001, {"model": "own", "max_utterance_ms": 2000}),
    }
    own = Path(__file__).parents[1] / "core" / "version_1" / "beam"
    flags = "--model", "embedded", "--model", f"own={own}", "--precision", "float32"
    facts, key = {}, {"Authorization": "Bearer first"}
    with Server(*flags, "--secret", SECRET, "--api-key", "first") as server:
        for name, (channels, saved_at, options) in cases.items():
            audio = b"".join(PCM[i : i + 2] * channels for i in range(0, len(PCM), 2))
            with server.connect(key, resumable="true", tag=name, **options) as websocket:
                websocket.send(audio[:saved_at])
                websocket.send('{"type": "snapshot"}')
                before = read_messages(websocket, "snapshot")
                assert before[-1]["offset"] == saved_at
                websocket.send(audio[saved_at:])
                websocket.send('{"type": "end"}')
                after = read_messages(websocket)
            assert transcript(after)
            text = before[-1]["snapshot"].encode()
            (folder / f"{name}.snapshot.gz").write_bytes(gzip.compress(text, mtime=0))
            kept = [message for message in after if message["type"] in ("final", "done")]
            facts[name] = {"channels": channels, "offset": saved_at, "ready": before[0]}
            facts[name]["messages"] = kept
        metrics = sorted({name.partition("{")[0] for name in server.metrics("first")})
    return facts, metrics


def training(folder, work):
    """Packed data, a run's checkpoint and bundle, and that bundle with a language model."""
    (work / "speech.jsonl").write_text(json.dumps({"path": str(sample.PATH), "text": sample.TEXT}))
    (work / "text.txt").write_text(sample.TEXT)
    command("prepare", work / "speech.jsonl", "--characters", "--output", folder / "packed")
    options = "--output", folder / "run", "--epochs", 400, "--rate", 0.02, *TINY
    command("train", folder / "packed", *options)
    command("lm", work / "text.txt", "--model", folder / "run/model", "--output", folder / "lm")
    return {
        name: Recognizer(folder / name, precision="float32").transcribe(sample.PATH).text
        for name in ("run/model", "lm")
    }


def batch(folder, work):
    """Two of the recordings would share an output's name."""
    (work / "calls" / "may").mkdir(parents=True)
    for name in ("anna.wav", "may/talk.wav", "may/talk.wave"):
        shutil.copy(sample.PATH, work / "calls" / name)
    os.chdir(work)
    for kind in ("text", "json", "srt", "vtt"):
        command("transcribe", "calls", "--format", kind, "--output", folder / "transcripts")
    ledger = folder / "transcripts" / ".stapes-done.jsonl"
    ledger.write_text(ledger.read_text().replace(str(work), "/recordings"))


if __name__ == "__main__":
    target = Path(sys.argv[1]).resolve()
    (target / "snapshots").mkdir(parents=True)
    (target / "interface.json").write_text(json.dumps(interface(), indent=1) + "\n")
    results = {"plain": plain_snapshots(target / "snapshots")}
    results["signed"], results["metrics"] = signed_snapshots(target / "snapshots")
    with tempfile.TemporaryDirectory() as scratch:
        results["texts"] = training(target, Path(scratch))
        batch(target, Path(scratch).resolve())
    (target / "results.json").write_text(json.dumps(results) + "\n")
