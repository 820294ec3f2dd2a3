"""The second pass's errors and cost, on one core.

    python benchmarks/refine.py MANIFEST... [--parts joined answers alone noise] [--limit N]

joined   word errors and streams per core, with a manifest joined into one stream
answers  short recordings, 2 s apart in one stream: how many come back with anything wrong
alone    the same int8 Whisper by itself: greedy, on each whole recording, in a full 30 s window
noise    words given for ten minutes of silence, hiss and hum

"Live" refines each final as it comes; "file" packs them, as `transcribe` does. --keep saves the
texts of Whisper alone for later runs.
"""

import argparse
import hashlib
import json
import time
from bisect import bisect
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path

import numpy as np

from stapes import Recognizer
from stapes.audio.files import Samples
from stapes.audio.pauses import quietest_moment
from stapes.batch.manifests import read_manifest
from stapes.enrich.refine.models import prepare
from stapes.enrich.refine.whisper import SAMPLE_RATE, WINDOW_SECONDS, Request, Whisper
from stapes.events import Final
from stapes.refine import Refiner
from stapes.streams.options import StreamOptions
from stapes.text.scoring import Score, score

PARTS = ("joined", "answers", "alone", "noise")
MODES = ("live", "file")
MESSAGE = SAMPLE_RATE // 10
NAMES = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
DIGITS = {"oh": "0", **{name: str(digit) for digit, name in enumerate(NAMES)}}


@dataclass
class Pass:
    """What one pass made of one stream."""

    finals: list[Final]
    cpu_seconds: float

    @property
    def text(self) -> str:
        return " ".join(final.text for final in self.finals)


class Bench:
    def __init__(self, options: argparse.Namespace) -> None:
        self.recognizer = Recognizer(options.model, threads=1)
        self.refiner = Refiner(options.refine, threads=1)
        self.name, self.keep, self.modes = options.refine, options.keep, options.modes
        self.whisper = Whisper(prepare(options.refine), "cpu", 1, 1, plain=True)

    def first(self, samples: Samples) -> Pass:
        stream, began = self.recognizer.stream(keep_audio=True), time.process_time()
        events = [
            event
            for start in range(0, len(samples), MESSAGE)
            for event in stream.accept(samples[start : start + MESSAGE])
        ]
        finals = [event for event in [*events, *stream.finish()] if isinstance(event, Final)]
        return Pass(finals, time.process_time() - began)

    def live(self, first: Pass) -> Pass:
        second_pass, began = self.refiner.open(), time.process_time()
        finals = [done for final in first.finals if (done := second_pass.submit(final).result())]
        return Pass(finals, first.cpu_seconds + time.process_time() - began)

    def file(self, first: Pass) -> Pass:
        began = time.process_time()
        finals = list(self.refiner.refine_all(first.finals, StreamOptions()))
        return Pass(finals, first.cpu_seconds + time.process_time() - began)

    def alone(self, samples: Samples) -> tuple[str, float]:
        """The text, and the CPU seconds that it took."""
        key = hashlib.sha256(self.name.encode() + samples.tobytes()).hexdigest()
        if self.keep and (self.keep / key).exists():
            return tuple(json.loads((self.keep / key).read_text()))
        began = time.process_time()
        result = self._read_whole(samples), time.process_time() - began
        if self.keep:
            self.keep.mkdir(parents=True, exist_ok=True)
            (self.keep / key).write_text(json.dumps(result))
        return result

    def _read_whole(self, samples: Samples) -> str:
        if len(samples) <= WINDOW_SECONDS * SAMPLE_RATE:
            return " ".join(word.word for word in self.whisper.read(Request(samples)).words)
        search = samples[15 * SAMPLE_RATE : 29 * SAMPLE_RATE]
        cut = int((15 + quietest_moment(search, SAMPLE_RATE, 0.3)) * SAMPLE_RATE)
        return f"{self._read_whole(samples[:cut])} {self._read_whole(samples[cut:])}"


class SpeechSet:
    def __init__(self, manifest: Path, limit: int | None, bench: Bench) -> None:
        recordings = read_manifest(manifest)
        count = min(limit or len(recordings), len(recordings))
        recordings = [recordings[i * len(recordings) // count] for i in range(count)]
        self.name, self.bench = f"{manifest.stem} ({count})", bench
        self.texts = [recording.text or "" for recording in recordings]
        self.audio = [recording.read() for recording in recordings]

    def joined(self, pause: int) -> tuple[list[Pass], list[float]]:
        """Each pass, and the time at which each recording's pause ends."""
        padded = [np.pad(samples, (0, pause * SAMPLE_RATE)) for samples in self.audio]
        first = self.bench.first(np.concatenate(padded))
        passes = [first, *(getattr(self.bench, mode)(first) for mode in self.bench.modes)]
        return passes, [*accumulate(len(samples) / SAMPLE_RATE for samples in padded)]


def joined_row(speech: SpeechSet) -> Iterator[object]:
    passes, ends = speech.joined(1)
    for one in passes:
        rate = score(" ".join(speech.texts), one.text).rate
        yield f"{rate:.1%}, {ends[-1] / one.cpu_seconds:.1f} per core"


def answers_row(speech: SpeechSet) -> Iterator[object]:
    def bare(text: str) -> str:
        """The same however a number is written."""
        words = "".join(c if c.isalnum() else " " for c in text.lower()).split()
        return "".join(DIGITS.get(word, word) for word in words)

    passes, ends = speech.joined(2)
    for one in passes:
        heard = [""] * len(ends)
        for final in one.finals:
            heard[min(bisect(ends, final.start + 1), len(ends) - 1)] += f" {final.text}"
        yield sum(bare(said) != bare(text) for said, text in zip(speech.texts, heard, strict=True))


def alone_row(speech: SpeechSet) -> Iterator[object]:
    texts, seconds = zip(*map(speech.bench.alone, speech.audio), strict=True)
    yield f"{sum(map(score, speech.texts, texts), Score()).rate:.1%}"
    yield f"{sum(seconds) / len(texts):.1f}"


def noise_rows(bench: Bench, minutes: float) -> Iterator[Sequence[object]]:
    chance = np.random.default_rng(0)
    clock = np.arange(int(minutes * 60 * SAMPLE_RATE)) / SAMPLE_RATE
    hiss = chance.normal(0, 1, len(clock))
    hum = sum(np.sin(2 * np.pi * 50 * n * clock + n) / n for n in range(1, 8))
    # Every ten seconds the level jumps, within -70 to -15 dB, and the mixture changes too.
    level, mix = chance.random((2, int(minutes * 6) + 1))[:, (clock // 10).astype(int)]
    level = 10 ** ((55 * level - 70) / 20)
    sounds = {
        "silence": 0 * clock,
        "hiss": 0.02 * hiss,
        "hum": 0.05 * hum,
        "all three, changing": level * (hiss * (mix > 0.5) + hum * (abs(mix - 0.5) < 0.25)),
    }
    for name, sound in sounds.items():
        first = bench.first(sound.astype(np.float32))
        yield name, f"{minutes:g}", len(first.text.split()), len(bench.live(first).text.split())


def table(header: str, rows: Iterator[Sequence[object]]) -> None:
    print(f"| {header} |\n{'|---' * (header.count('|') + 1)}|")
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)
    print()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("manifests", nargs="*", type=Path)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=["joined", "noise"])
    parser.add_argument("--modes", nargs="+", choices=MODES, default=MODES)
    parser.add_argument("--model", help="of the first pass (default: the embedded one)")
    parser.add_argument("--refine", default="openai/whisper-base")
    parser.add_argument("--limit", type=int, help="recordings, taken evenly from each manifest")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="store Whisper alone's texts")
    parser.add_argument("--short", action="store_true", help="3 recordings, 1 minute of noise")
    options = parser.parse_args()
    bench = Bench(options)
    sets = [SpeechSet(m, 3 if options.short else options.limit, bench) for m in options.manifests]
    passes = " | ".join(["first pass", *(f"refined, {mode}" for mode in options.modes)])
    tables = {
        "joined": (f"word errors, streams | {passes}", joined_row),
        "answers": (f"wrong answers | {passes}", answers_row),
        "alone": ("recordings | Whisper alone | CPU seconds for each", alone_row),
    }
    for part in options.parts:
        if part == "noise":
            rows = noise_rows(bench, 1 if options.short else 10)
            table("sound | minutes | first-pass words | words", rows)
        else:
            header, make = tables[part]
            table(header, ((speech.name, *make(speech)) for speech in sets))
    print(f"Finals by outcome: {dict(bench.refiner.counts)}")


if __name__ == "__main__":
    main()
