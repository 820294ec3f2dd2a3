"""The second pass against Whisper alone, on one core.

    python benchmarks/refine.py MANIFEST... [--parts recordings joined noise delay] [--limit N]

recordings  word error rate with each recording as a stream of its own
joined      the same with a manifest joined into one stream, with a second between recordings
noise       words given for ten minutes of silence, hiss and hum
delay       time from the end of speech to the final, and streams per core, on the joined stream

"Whisper alone" is the same int8 model, with greedy search, on each whole recording in a full
30 s window. "Live" refines each final as it comes; "file" packs them, as `transcribe` does.
The part `alone` gives only Whisper alone, and its speed. --keep saves that for later runs.
"""

import argparse
import functools
import hashlib
import json
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from stapes import Recognizer
from stapes.audio.files import Samples
from stapes.audio.pauses import quietest_moment
from stapes.batch.manifests import read_manifest
from stapes.enrich.refine.models import prepare
from stapes.enrich.refine.whisper import SAMPLE_RATE, WINDOW_SECONDS, Whisper
from stapes.events import Final
from stapes.refine import Refiner
from stapes.streams.options import StreamOptions
from stapes.text.scoring import Score, score

PARTS = ("recordings", "joined", "noise", "delay")
MODES = ("live", "file")
MESSAGE = SAMPLE_RATE // 10


@dataclass
class Pass:
    """What one pass made of one stream."""

    finals: list[Final]
    delays: list[float]
    cpu_seconds: float

    @property
    def text(self) -> str:
        return " ".join(final.text for final in self.finals)


class Bench:
    def __init__(self, options: argparse.Namespace) -> None:
        self.recognizer = Recognizer(options.model, threads=1)
        self.refiner = Refiner(options.refine, threads=1)
        self.name, self.keep, self.modes = options.refine, options.keep, options.modes
        self.whisper = Whisper(prepare(options.refine), "cpu", "en", 1, 1, beam=1)

    def first(self, samples: Samples) -> Pass:
        stream, began = self.recognizer.stream(keep_audio=True), time.process_time()
        events = [
            event
            for start in range(0, len(samples), MESSAGE)
            for event in stream.accept(samples[start : start + MESSAGE])
        ]
        finals = [event for event in [*events, *stream.finish()] if isinstance(event, Final)]
        delays = [final.processed - final.end for final in finals if final.reason == "pause"]
        return Pass(finals, delays, time.process_time() - began)

    def live(self, first: Pass) -> Pass:
        """A delay is on the stream's clock: the endpoint, the queue, and the measured rewrite."""
        second_pass, began = self.refiner.open(), time.process_time()
        finals, delays, free_at = [], [], 0.0
        for final in first.finals:
            submitted = time.perf_counter()
            if refined := second_pass.submit(final).result():
                finals.append(refined)
            free_at = max(free_at, final.processed) + time.perf_counter() - submitted
            if refined and final.reason == "pause":
                delays.append(free_at - final.end)
        return Pass(finals, delays, first.cpu_seconds + time.process_time() - began)

    def file(self, first: Pass) -> Pass:
        began = time.process_time()
        finals = list(self.refiner.refine_all(first.finals, StreamOptions()))
        return Pass(finals, [], first.cpu_seconds + time.process_time() - began)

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
            return " ".join(word.word for word in self.whisper.read(samples).words)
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
        self.seconds = sum(len(samples) / SAMPLE_RATE + 1 for samples in self.audio)

    @functools.cached_property
    def alone(self) -> tuple[Sequence[str], float]:
        texts, seconds = zip(*map(self.bench.alone, self.audio), strict=True)
        return texts, sum(seconds)

    @functools.cached_property
    def joined(self) -> list[Pass]:
        first = self.bench.first(np.concatenate([np.pad(a, (0, SAMPLE_RATE)) for a in self.audio]))
        return [first, *(getattr(self.bench, mode)(first) for mode in self.bench.modes)]

    def rate(self, hypotheses: Sequence[str]) -> str:
        return f"{sum(map(score, self.texts, hypotheses), Score()).rate:.1%}"


def recordings_row(speech: SpeechSet) -> Iterator[Sequence[object]]:
    bench = speech.bench
    first = [bench.first(samples) for samples in speech.audio]
    refined = (map(getattr(bench, mode), first) for mode in bench.modes)
    rates = [speech.rate([one.text for one in passes]) for passes in (first, *refined)]
    yield speech.name, *rates, speech.rate(speech.alone[0])


def alone_row(speech: SpeechSet) -> Iterator[Sequence[object]]:
    texts, seconds = speech.alone
    yield speech.name, speech.rate(texts), f"{seconds / len(texts):.1f}"


def joined_row(speech: SpeechSet) -> Iterator[Sequence[object]]:
    texts = [*(one.text for one in speech.joined), " ".join(speech.alone[0])]
    yield speech.name, *(f"{score(' '.join(speech.texts), text).rate:.1%}" for text in texts)


def delay_rows(speech: SpeechSet) -> Iterator[Sequence[object]]:
    for label, one in zip(("none", *speech.bench.modes), speech.joined, strict=True):
        delays = [f"{np.percentile(one.delays, p):.2f}" if one.delays else "" for p in (50, 95)]
        yield speech.name, label, *delays, f"{speech.seconds / one.cpu_seconds:.1f}"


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
    parser.add_argument("--parts", nargs="+", choices=[*PARTS, "alone"], default=PARTS)
    parser.add_argument("--modes", nargs="+", choices=MODES, default=MODES)
    parser.add_argument("--model", help="of the first pass (default: the embedded one)")
    parser.add_argument("--refine", default="openai/whisper-base")
    parser.add_argument("--limit", type=int, help="recordings, taken evenly from each manifest")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="store Whisper alone's texts")
    parser.add_argument("--short", action="store_true", help="3 recordings, 1 minute of noise")
    options = parser.parse_args()
    bench = Bench(options)
    sets = [SpeechSet(m, 3 if options.short else options.limit, bench) for m in options.manifests]
    rates = " | ".join(["first pass", *(f"refined, {m}" for m in options.modes), "Whisper alone"])
    tables = {
        "recordings": (f"recordings | {rates}", recordings_row),
        "alone": ("recordings | Whisper alone | CPU seconds for each", alone_row),
        "joined": (f"joined | {rates}", joined_row),
        "delay": ("set | second pass | median delay, s | 95%, s | streams per core", delay_rows),
    }
    for part in options.parts:
        if part == "noise":
            rows = noise_rows(bench, 1 if options.short else 10)
            table("sound | minutes | first-pass words | words", rows)
        else:
            header, make = tables[part]
            table(header, (row for speech in sets for row in make(speech)))
    print(f"Finals by outcome: {dict(bench.refiner.counts)}")


if __name__ == "__main__":
    main()
