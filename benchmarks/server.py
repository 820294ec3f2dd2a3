"""The whole server on one core, beside pocketsphinx.

    python benchmarks/server.py MANIFEST [--parts live phone files memory workers] [--short]

Linux only, with two cores or more. What is measured runs on the first core, and the callers on
the others. Each trial is reported on standard error. --plot needs matplotlib.
"""

import argparse
import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from stapes.audio.files import read_audio
from stapes.batch.manifests import read_manifest
from stapes.bench.capacity import Bench, Result
from stapes.bench.local import LocalServer, pinned, usable_cores
from stapes.bench.speech import Tape
from stapes.client import Client
from stapes.client.endpoint import Endpoint
from stapes.server.limits import allow_many_files

PARTS = ["live", "phone", "files", "memory", "workers"]

Row = tuple[str, str, str]


def spread(values: Sequence[float], digits: int = 1) -> str:
    middle, low, high = statistics.median(values), min(values), max(values)
    return f"{middle:.{digits}f} ({low:.{digits}f} to {high:.{digits}f})"


class Benchmark:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options, self.cores = options, usable_cores()
        self.tape = Tape.load([options.manifest])
        self.trials: dict[str, list[Result]] = {}
        self.peer_speed = self.live_streams = 0.0

    def server(self, *flags: str, cores: Sequence[int] = ()) -> LocalServer:
        flags = (f"--model={self.options.model}", "--max-lag-ms=0", "--threads=1", *flags)
        return LocalServer(flags, cores or self.cores[:1])

    def peer(self) -> Iterator[Row]:
        """Decoding alone: no sockets, no reading of files and no start-up."""
        from pocketsphinx import Decoder

        recordings = Tape.load([self.options.manifest], seconds=self.options.peer_seconds)
        ends = [*recordings.starts[1:], len(recordings.messages)]
        one_pass = {"fwdflat": False, "bestpath": False}
        for name, settings in (("as shipped", {}), ("first pass only", one_pass)):
            decoder, speeds = Decoder(loglevel="FATAL", **settings), []
            for _ in range(self.options.repeats):
                with pinned(self.cores[:1]):
                    began = time.process_time()
                    for start, end in zip(recordings.starts, ends, strict=True):
                        decoder.start_utt()
                        for message in recordings.messages[start:end]:
                            decoder.process_raw(message)
                        decoder.end_utt()
                    spent = time.process_time() - began
                speeds.append(len(recordings.messages) * recordings.message_seconds / spent)
            self.peer_speed = max(self.peer_speed, statistics.median(speeds))
            yield f"pocketsphinx, {name}", f"{spread(speeds)} times real time", ""

    def live(self) -> Iterator[Row]:
        name = "live streams, 100 ms messages"
        held = self._capacity(name, self.tape, self.options.seconds, self.options.start)
        self.live_streams = held.streams if held else 0
        yield name, _described(held), self._beside_peer(self.live_streams)

    def phone(self) -> Iterator[Row]:
        name = "live streams, 20 ms mu-law messages"
        tape = Tape.load([self.options.manifest], encoding="mulaw", sample_rate=8000, message_ms=20)
        seconds = self.options.phone_seconds or self.options.seconds
        held = self._capacity(name, tape, seconds, round(self.live_streams * 0.6) or 64)
        share = held and self.live_streams and held.streams / self.live_streams
        yield name, _described(held), f"{share:.0%} of the above" if share else ""

    def files(self) -> Iterator[Row]:
        """Start-up and the reading of files count."""
        recordings = read_manifest(self.options.manifest)[: self.options.files]
        audio = sum(each.duration or len(read_audio(each.path)) / 16000 for each in recordings)
        speeds = []
        with tempfile.TemporaryDirectory() as folder, pinned(self.cores[:1]):
            copies = max(round(self.options.file_minutes * 60 / audio), 1)
            for number, each in enumerate(recordings * copies):
                Path(folder, f"{number}{each.path.suffix}").symlink_to(each.path.resolve())
            command = ["-m", "stapes", "transcribe", f"--model={self.options.model}", folder]
            for _ in range(self.options.repeats):
                began = time.perf_counter()
                subprocess.run([sys.executable, *command], check=True, capture_output=True)
                speeds.append(copies * audio / (time.perf_counter() - began))
        name = f"`stapes transcribe`, {copies * audio / 60:.0f} minutes in short files"
        yield (
            name,
            f"{spread(speeds, 0)} times real time",
            self._beside_peer(statistics.median(speeds)),
        )

    def memory(self) -> Iterator[Row]:
        starts = []
        for _ in range(self.options.repeats):
            with self.server() as server:
                starts.append(server.start_seconds)
                idle = server.memory_bytes()
        yield "start to ready", f"{spread(starts, 2)} s", ""
        yield "memory when ready", f"{idle / 1e6:.0f} MB", ""
        with self.server() as server:
            # The language model's pages come in as they are used, and belong to no stream.
            bench, few = Bench(Endpoint(server.url, None), self.tape, server=server), 10
            many, used = self.options.memory_streams, []
            for streams in (few, many):
                bench_result = bench.measure(streams, self.options.probe_seconds)
                used.append((bench_result.memory or 0) - _mapped(server.process.pid, ".bin", "Rss"))
        each = (used[1] - used[0]) / (many - few)
        yield "memory for each stream", f"{each / 1e3:.0f} KB, from {few} to {many} streams", ""

    def workers(self) -> Iterator[Row]:
        """Uploads of raw audio, so that the callers need next to nothing of the two cores."""
        audio = b"".join(self.tape.messages[: round(self.options.probe_seconds * 150)])

        def speed(urls: list[str]) -> float:
            def upload(url: str) -> float:
                return Client(url).transcribe(audio, encoding="pcm_s16le").duration

            began = time.perf_counter()
            with ThreadPoolExecutor(len(urls)) as callers:
                return sum(callers.map(upload, urls)) / (time.perf_counter() - began)

        with ExitStack() as servers:
            two = self.cores[:2]
            joint = servers.enter_context(self.server("--workers=2", cores=two))
            apart = [servers.enter_context(self.server(cores=[core])).url for core in (two * 2)[:2]]
            runs = [
                (speed([joint.url] * 16), speed(apart * 8)) for _ in range(self.options.repeats)
            ]
            resident, copied = (
                sum(_mapped(pid, "lm.bin", kind) for pid in joint.pids()[1:]) / 1e6
                for kind in ("Rss", "Private_Dirty")
            )
        ratio = spread([100 * together / alone for together, alone in runs], 0)
        together = spread([together for together, _ in runs], 0)
        yield "two workers", f"{together} times real time", f"{ratio} % of two unrelated servers"
        yield "their language model", f"{resident:.1f} MB mapped, {copied:.1f} MB of it copied", ""

    def plot(self, path: str) -> None:
        from matplotlib.figure import Figure

        figure = Figure(figsize=(6.4, 3.6), layout="constrained")
        axes = figure.subplots()
        for name, results in self.trials.items():
            points = sorted({r.streams: 1000 * r.trial.lag(99) for r in results}.items())
            axes.plot(*zip(*points, strict=True), marker="o", label=name)
        axes.axhline(100, color="grey", linestyle=":")
        axes.set(xlabel="streams on one core", ylabel="p99 lag, ms", yscale="log", xlim=(0, None))
        axes.legend(frameon=False)
        figure.savefig(path, metadata={"Date": None} if path.endswith(".svg") else None)

    def _capacity(self, name: str, tape: Tape, seconds: float, start: int) -> Result | None:
        def report(result: Result) -> None:
            self.trials.setdefault(name, []).append(result)
            figures = {"streams": result.streams, "seconds": round(result.trial.seconds)}
            figures |= {"p99_ms": round(1000 * min(result.trial.lag(99), 999)), "cpu": result.cpu}
            figures |= {"fault": result.fault, "callers_late": result.generator_was_late}
            print(json.dumps(figures), file=sys.stderr, flush=True)

        with self.server() as server, pinned(self.cores[1:]):
            bench = Bench(Endpoint(server.url, None), tape, server=server, report=report)
            probe, margin = self.options.probe_seconds, self.options.margin
            bench.measure(max(start // 4, 1), probe)  # warms the caches, and starts the curve
            return bench.find_capacity(seconds, probe, start, margin=margin)

    def _beside_peer(self, speed: float) -> str:
        return f"{speed / self.peer_speed:.0f} times the faster pocketsphinx"


def _described(held: Result | None) -> str:
    if held is None:
        return "none held"
    return (
        f"{held.streams} for {held.trial.seconds:.0f} s; "
        f"{1000 * held.chunk_seconds:.0f} ms chunks, "
        f"p99 lag {1000 * held.trial.lag(99):.0f} ms, WER {held.word_error_rate or 0:.1%}"
    )


def _mapped(pid: int, name: str, kind: str) -> int:
    """Bytes of one kind in the process's mappings of files whose names end so."""
    blocks = re.split(r"\n(?=[0-9a-f]+-)", Path(f"/proc/{pid}/smaps").read_text())
    mapped = [block for block in blocks if block.partition("\n")[0].endswith(name)]
    return 1024 * sum(int(size) for b in mapped for size in re.findall(rf"\n{kind}: +(\d+)", b))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("manifest")
    add("--parts", nargs="+", choices=PARTS, default=PARTS)
    add("--model", default="embedded")
    add("--seconds", type=float, default=300, help="that a count of streams must hold")
    add("--phone-seconds", type=float, help="the same for mu-law, if it is to differ")
    add("--probe-seconds", type=float, default=5, help="of each trial on the way")
    add("--start", type=int, default=100, help="streams of the first trial")
    add("--margin", type=float, default=0.08, help="below the best probe, for the long trial")
    add("--repeats", type=int, default=3)
    add("--peer-seconds", type=float, default=40, help="of speech for pocketsphinx")
    add("--files", type=int, help="take only so many recordings")
    add("--file-minutes", type=float, default=60, help="to transcribe, by repeating them")
    add("--memory-streams", type=int, default=110)
    add("--plot", metavar="FILE", help="draw lag against streams")
    add("--short", action="store_true", help="seconds in place of minutes, and no repeats")
    options = parser.parse_args()
    if options.short:
        vars(options).update(seconds=2, probe_seconds=2, repeats=1, peer_seconds=5)
        vars(options).update(files=10, file_minutes=0)
    allow_many_files()
    benchmark = Benchmark(options)
    parts = ["peer"] * bool({"live", "files"} & {*options.parts}) + options.parts
    print("| work | measured | ratio |\n|---|---|---|")
    for part in parts:
        for row in getattr(benchmark, part)():
            print(f"| {' | '.join(row)} |", flush=True)
    if options.plot:
        benchmark.plot(options.plot)


if __name__ == "__main__":
    main()
