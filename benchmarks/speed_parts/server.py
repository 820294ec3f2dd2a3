"""The whole server and `stapes transcribe` on one core, beside pocketsphinx."""

import argparse
import json
import math
import re
import statistics
import subprocess
import sys
import tempfile
import time
import wave
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from importlib.metadata import version
from itertools import pairwise
from pathlib import Path

from speed_parts.report import Plot, Report, Row, paired_ratio, spread
from stapes.batch.manifests import Recording, read_manifest
from stapes.bench.capacity import Bench, Result
from stapes.bench.local import LocalServer, pinned, usable_cores
from stapes.bench.speech import Tape
from stapes.client import Client
from stapes.client.endpoint import Endpoint
from stapes.server.process.open_files import allow_many_files

PEER_SETTINGS = {"first pass only": {"fwdflat": False, "bestpath": False}, "as shipped": {}}
MEMORY_STREAMS = 10, 110


class Benchmark:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options, self.cores = options, usable_cores()
        self.tape = Tape.load([options.manifest])
        self.lags: dict[str, dict[int, float]] = {}
        self.peer_tape = Tape.load([options.manifest], seconds=options.peer_seconds)
        self.peer_speeds: dict[str, list[float]] = {name: [] for name in PEER_SETTINGS}

    def server(self, *flags: str, cores: Sequence[int] = ()) -> LocalServer:
        flags = (f"--model={self.options.model}", "--max-lag-ms=0", "--threads=1", *flags)
        return LocalServer(flags, cores or self.cores[:1])

    def time_peer(self) -> None:
        """Decoding alone: no sockets, no reading of files and no start-up."""
        from pocketsphinx import Decoder

        tape = self.peer_tape
        for name, settings in PEER_SETTINGS.items():
            with pinned(self.cores[:1]):
                decoder, began = Decoder(loglevel="FATAL", **settings), time.process_time()
                for start, end in pairwise([*tape.starts, len(tape.messages)]):
                    decoder.start_utt()
                    for message in tape.messages[start:end]:
                        decoder.process_raw(message)
                    decoder.end_utt()
                spent = time.process_time() - began
            self.peer_speeds[name].append(len(tape.messages) * tape.message_seconds / spent)

    def beside_peer(self, speed: float) -> tuple[str, str]:
        name, runs = max(self.peer_speeds.items(), key=lambda item: statistics.median(item[1]))
        return f"pocketsphinx, {name}: {spread(runs)}", f"{speed / statistics.median(runs):.0f}"

    def live(self) -> Iterator[Row]:
        self.time_peer()
        wide = self._capacity("100 ms messages", self.tape, self.options.start)
        self.time_peer()
        tape = Tape.load([self.options.manifest], encoding="mulaw", sample_rate=8000, message_ms=20)
        phone = self._capacity("20 ms mu-law messages", tape, round(0.8 * wide.streams) or 1)
        self.time_peer()
        yield Row("server, 100 ms messages", _described(wide), *self.beside_peer(wide.streams))
        share = f"{phone.streams / wide.streams:.2f}"
        yield Row("server, 20 ms mu-law messages", _described(phone), "the row above", share)

    def files(self) -> Iterator[Row]:
        """Start-up and the reading of files count. WAV is what the peer can read."""
        entries = read_manifest(self.options.manifest)[: self.options.files]
        paths = [entry.path for entry in entries]
        with tempfile.TemporaryDirectory() as scratch, pinned(self.cores[:1]):
            waves = [Path(scratch, f"{number}.wav") for number in range(len(paths))]
            seconds = sum(map(_write_wave, entries, waves))
            copies = max(round(self.options.file_minutes * 60 / seconds), 1)
            folders = {}
            for files in (waves,) if any(entry.offset for entry in entries) else (waves, paths):
                folder = folders[files[0].suffix] = Path(tempfile.mkdtemp(dir=scratch))
                for number, path in enumerate(files * copies):
                    (folder / f"{number}{path.suffix}").symlink_to(path.resolve())
            speeds: dict[str, list[float]] = {suffix: [] for suffix in folders}
            command = [sys.executable, "-m", "stapes", "transcribe", "--model", self.options.model]
            for _ in range(self.options.repeats):
                self.time_peer()
                for suffix, folder in folders.items():
                    began = time.perf_counter()
                    subprocess.run([*command, folder], check=True, capture_output=True)
                    speeds[suffix].append(copies * seconds / (time.perf_counter() - began))
        for suffix, runs in speeds.items():
            work = f"`stapes transcribe`, {copies * seconds / 60:.0f} minutes of `{suffix}` clips"
            yield Row(work, spread(runs, 0), *self.beside_peer(statistics.median(runs)))

    def memory(self) -> Iterator[Row]:
        starts = []
        for _ in range(self.options.repeats):
            with self.server() as server:
                starts.append(server.start_seconds)
                idle = server.memory_bytes()
        yield Row("start to ready", f"{spread(starts, 2)} s")
        yield Row("memory when ready", f"{idle / 1e6:.0f} MB")
        with self.server() as server:
            # The language model's pages come in as they are used, and belong to no stream.
            bench = Bench(Endpoint(server.url, None), self.tape, math.inf, server)
            (few, many), used = MEMORY_STREAMS, []
            for streams in (few, many):
                bench_result = bench.measure(streams, self.options.probe_seconds)
                used.append((bench_result.memory or 0) - _mapped(server.process.pid, ".bin", "Rss"))
        each = (used[1] - used[0]) / (many - few)
        yield Row("memory for each stream", f"{each / 1e3:.0f} KB, from {few} to {many} streams")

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
        together, alone = zip(*runs, strict=True)
        peer, ratio = f"two unrelated servers: {spread(alone, 0)}", paired_ratio(together, alone)
        yield Row("two workers, on two cores", spread(together, 0), peer, f"{ratio:.2f}")
        yield Row("their language model", f"{resident:.1f} MB mapped, {copied:.1f} MB of it copied")

    def _capacity(self, name: str, tape: Tape, start: int) -> Result:
        def report(result: Result) -> None:
            self.lags.setdefault(name, {})[result.streams] = 1000 * min(result.trial.lag(99), 9)
            figures = {"streams": result.streams, "seconds": round(result.trial.seconds)}
            figures |= {"p99_ms": round(1000 * min(result.trial.lag(99), 999)), "cpu": result.cpu}
            figures |= {"fault": result.fault, "callers_late": result.generator_was_late}
            print(json.dumps(figures), file=sys.stderr, flush=True)

        with self.server() as server, pinned(self.cores[1:]):
            bench = Bench(Endpoint(server.url, None), tape, server=server, report=report)
            probe, margin = self.options.probe_seconds, self.options.margin
            bench.measure(max(start // 4, 1), probe)  # warms the caches, and starts the curve
            held = bench.find_capacity(self.options.seconds, probe, start, margin=margin)
        if held is None:
            raise SystemExit(f"not even one stream held with {name}")
        return held


def _write_wave(source: Recording, target: Path) -> float:
    samples = source.read()
    with wave.open(str(target), "wb") as file:
        file.setparams((1, 2, 16000, 0, "NONE", ""))
        file.writeframes((samples.clip(-1, 1) * 32767).round().astype("<i2").tobytes())
    return len(samples) / 16000


def _described(held: Result) -> str:
    return (
        f"{held.streams} streams for {held.trial.seconds:.0f} s; "
        f"{1000 * held.chunk_seconds:.0f} ms chunks, "
        f"p99 lag {1000 * held.trial.lag(99):.0f} ms, WER {held.word_error_rate or 0:.1%}"
    )


def _mapped(pid: int, name: str, kind: str) -> int:
    """Bytes of one kind in the process's mappings of files whose names end so."""
    blocks = re.split(r"\n(?=[0-9a-f]+-)", Path(f"/proc/{pid}/smaps").read_text())
    mapped = [block for block in blocks if block.partition("\n")[0].endswith(name)]
    return 1024 * sum(int(size) for b in mapped for size in re.findall(rf"\n{kind}: +(\d+)", b))


def run(options: argparse.Namespace) -> Report:
    allow_many_files()
    benchmark = Benchmark(options)
    parts = [getattr(benchmark, part) for part in options.parts if hasattr(benchmark, part)]
    report = Report([row for part in parts for row in part()])
    if any(benchmark.peer_speeds.values()):
        report.versions.append(f"pocketsphinx {version('pocketsphinx')}")
    if benchmark.lags:
        report.plots.append(Plot("lag.svg", benchmark.lags, "streams", "p99 lag, ms", limit=100))
    return report
