"""An icefall-shaped transducer from audio to text: stapes beside sherpa-onnx, in int8, on one core.

    python benchmarks/transducer.py [MANIFEST ...] [--short]

Both get the same random weights and the same speech in messages of 160 ms, search greedily, and
give each stream's text after every message. Needs the `test` extra.
"""

import argparse
import os
import platform
import statistics
import sys
import tempfile
import threading
import time
from importlib.metadata import version
from pathlib import Path

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

import numpy as np

from stapes import Recognizer, sample
from stapes.audio.files import read_audio
from stapes.batch.manifests import read_manifest
from stapes.features import FeatureConfig, compute_features
from stapes.streams.engine import Engine
from stapes.streams.events import Done, Failed, Final, Synced
from stapes_export import import_model
from support import icefall

RATE, MESSAGE = 16000, 2560
TAIL = np.zeros(5600, np.float32)  # stapes adds this silence itself
EMITTING = 0.2  # five tokens a second, as in read English


def read_speech(manifests, seconds):
    paths = [entry.path for manifest in manifests for entry in read_manifest(manifest)]
    clips = []
    for path in paths or [sample.PATH]:
        clips.append(read_audio(path, RATE))
        if sum(map(len, clips)) >= seconds * RATE:
            break
    return np.resize(np.concatenate(clips), int(seconds * RATE))


def make_models(folder):
    if not (folder / "bundle").exists():
        config = FeatureConfig(edges="mirror", sample_scale=1.0, high_hz=-400)
        features = compute_features(read_audio(sample.PATH, RATE), config)
        model = icefall.random_transducer(icefall.PUBLISHED, features, EMITTING)
        icefall.add_int8_twins(icefall.write_sherpa_folder(model, folder / "sherpa"))
        import_model(folder / "sherpa", folder / "bundle")
    return (
        Recognizer(folder / "bundle", threads=1, precision="int8"),
        icefall.sherpa_recognizer(folder / "sherpa", int8=True),
    )


def run_stapes(recognizer, clips):
    """Gives the number of words."""
    answered, words, failures = threading.Semaphore(0), [], []

    def receive(notices):
        for notice in notices:
            if isinstance(notice, Final):
                words.extend(notice.words)
            if isinstance(notice, Failed):
                failures.append(notice.error)
            if isinstance(notice, Synced | Done | Failed):
                answered.release()

    def wait_for_all():
        for _ in clips:
            answered.acquire()
            if failures:
                raise failures[0]

    with Engine(recognizer) as engine:
        handles = [engine.open(recognizer.stream(), receive) for _ in clips]
        for start in range(0, clips.shape[1], MESSAGE):
            for handle, clip in zip(handles, clips, strict=True):
                handle.push(clip[start : start + MESSAGE])
                handle.sync()
            wait_for_all()
        for handle in handles:
            handle.finish()
        wait_for_all()
    return len(words)


def run_sherpa(recognizer, clips):
    streams = [recognizer.create_stream() for _ in clips]

    def decode():
        while ready := [stream for stream in streams if recognizer.is_ready(stream)]:
            recognizer.decode_streams(ready)
        return [recognizer.get_result(stream) for stream in streams]

    for start in range(0, clips.shape[1], MESSAGE):
        for stream, clip in zip(streams, clips, strict=True):
            stream.accept_waveform(RATE, clip[start : start + MESSAGE])
        decode()
    for stream in streams:
        stream.accept_waveform(RATE, TAIL)
        stream.input_finished()
    return sum(len(text.split()) for text in decode())


def processor():
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.machine())


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("manifests", nargs="*", type=Path, help="speech (default: the sample)")
    parser.add_argument("--short", action="store_true", help="2 s a stream, twice")
    parser.add_argument("--streams", type=int, nargs="+", default=[1, 16])
    parser.add_argument("--keep", type=Path, metavar="DIR", help="reuse the models (800 MB) there")
    options = parser.parse_args()
    seconds, repeats = (2, 2) if options.short else (10, 5)
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    speech = read_speech(options.manifests, seconds * max(options.streams))
    with tempfile.TemporaryDirectory() as scratch:
        ours, theirs = make_models(options.keep or Path(scratch))
    contenders = (run_stapes, ours), (run_sherpa, theirs)

    print(f"{processor()}, one core; {ours.kernel}; sherpa-onnx {version('sherpa-onnx')}.")
    print(f"Seconds of audio for each CPU second: median (range) of {repeats} runs in turn.\n")
    print("| streams | stapes | sherpa-onnx | ratio | words found |\n|---|---|---|---|---|")
    for count in options.streams:
        clips = speech.reshape(-1, seconds * RATE)[:count]
        speeds, words = ([], []), [0, 0]
        for run, recognizer in contenders:
            run(recognizer, clips[:, :MESSAGE])
        for _ in range(repeats):
            for side, (run, recognizer) in enumerate(contenders):
                started = time.process_time()
                words[side] = run(recognizer, clips)
                speeds[side].append(count * seconds / (time.process_time() - started))
        cells = [f"{statistics.median(s):.1f} ({min(s):.1f} to {max(s):.1f})" for s in speeds]
        ratio = statistics.median(speeds[0]) / statistics.median(speeds[1])
        print(f"| {count} | {' | '.join(cells)} | {ratio:.2f} | {words[0]}, {words[1]} |")


if __name__ == "__main__":
    main()
