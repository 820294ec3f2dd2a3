"""The reference model's step on one thread: the fused kernel beside stock ONNX Runtime and PyTorch.

python benchmarks/step.py [--short]
"""

import os

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import argparse
import importlib.util
import json
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnxruntime
import step_models
from step_models import FRAMES, MULTIPLY_ADDS, STEP_SECONDS, WIDTH, Model

from stapes.native.ops import instruction_sets

FUSED_INT8, FUSED_FLOAT = "stapes int8", "stapes float32"
FUSED_WIDE = "stapes float32, weights stored in 32 bits"
PYTORCH = "PyTorch nn.LSTM, float32"
LIMIT = "int8 limit: twice NumPy's float32 matrix peak"
PEAK_SIZE = 768
TURN_SECONDS = 0.05

Speeds = dict[str, dict[int, list[float]]]  # multiples of real time, by path, streams and repeat


def load_models() -> dict[str, Model]:
    weights = step_models.random_weights()
    models = {
        FUSED_INT8: step_models.fused(weights, "int8"),
        FUSED_FLOAT: step_models.fused(weights, "float32"),
        FUSED_WIDE: step_models.fused(weights, "float32", np.float32),
    }
    for products in ("dynamic int8", "block int8", "float32"):
        for form in ("unrolled", "Scan"):
            name = f"ONNX Runtime, {form}, {products}"
            try:
                models[name] = step_models.StockGraph(weights, products).model(form == "unrolled")
            except Exception as error:  # Older versions have no 8-bit MatMulNBits.
                print(f"skipping {name}: {error}", file=sys.stderr)
    check_agreement(models)
    if importlib.util.find_spec("torch"):
        models[PYTORCH] = step_models.pytorch()
    return models


def random_input(streams: int) -> step_models.Array:
    return np.random.default_rng(1).standard_normal((streams, FRAMES, WIDTH), np.float32)


def check_agreement(models: dict[str, Model]) -> None:
    """A speed means nothing unless the paths compute the same thing."""

    def third_output(model: Model) -> step_models.Array:
        step = model(random_input(3))
        step(), step()
        return step()

    expected = third_output(models[FUSED_FLOAT])
    for name, model in models.items():
        error = np.linalg.norm(third_output(model) - expected) / np.linalg.norm(expected)
        if not error < (0.1 if "int8" in name else 1e-4):
            sys.exit(f"{name} differs from {FUSED_FLOAT} by {error:.1%}")


def seconds_per_call(call: Callable[[], object]) -> float:
    """The median CPU time, after calls that bring the weights back into the cache."""
    call(), call()
    times: list[float] = []
    while sum(times) < TURN_SECONDS or len(times) < 2:
        start = time.thread_time()
        call()
        times.append(time.thread_time() - start)
    return statistics.median(times)


def int8_limit() -> float:
    """AVX2 multiplies bytes at twice the rate of floats. VNNI and NEON's dot product go further."""
    a, b, out = (np.ones((PEAK_SIZE, PEAK_SIZE), np.float32) for _ in range(3))
    float_rate = PEAK_SIZE**3 / seconds_per_call(lambda: np.matmul(a, b, out=out))
    return 2 * float_rate / MULTIPLY_ADDS * STEP_SECONDS


def measure(models: dict[str, Model], batches: list[int], repeats: int) -> Speeds:
    """The paths take turns, so that a change in the machine's pace falls on all of them."""
    speeds: Speeds = {name: {streams: [] for streams in batches} for name in [*models, LIMIT]}
    for _ in range(repeats):
        for streams in batches:
            speeds[LIMIT][streams].append(int8_limit())
            for name, model in models.items():
                seconds = seconds_per_call(model(random_input(streams)))
                speeds[name][streams].append(streams * STEP_SECONDS / seconds)
    return speeds


def print_table(heading: str, batches: list[int], rows: dict[str, list[str]]) -> None:
    columns = [f"{streams} stream{'s' * (streams > 1)}" for streams in batches]
    print(f"\n| {heading} | {' | '.join(columns)} |\n|---|{'---:|' * len(columns)}")
    for name, cells in rows.items():
        print(f"| {name} | {' | '.join(cells)} |")


def report(speeds: Speeds, batches: list[int]) -> None:
    def spread(runs: list[float]) -> str:
        return f"{statistics.median(runs):.0f} ({min(runs):.0f} to {max(runs):.0f})"

    def ratios(name: str, peers: list[str]) -> list[str]:
        def ratio(peer: str, streams: int) -> float:
            """The median over turns, as the machine's pace changes least within one."""
            turns = zip(speeds[name][streams], speeds[peer][streams], strict=True)
            return statistics.median(ours / theirs for ours, theirs in turns)

        return [f"{min(ratio(peer, streams) for peer in peers):.2f}" for streams in batches]

    stock = [name for name in speeds if name.startswith("ONNX Runtime")]
    float_peers = [name for name in speeds if name.endswith(", float32")]
    print(f"Instruction set: {instruction_sets()[0]}. ONNX Runtime {onnxruntime.__version__}.")
    print_table(
        "times real time: median (range)",
        batches,
        {name: [spread(runs) for runs in row.values()] for name, row in speeds.items()},
    )
    print_table(
        "ratio",
        batches,
        {
            "int8 to the best stock graph": ratios(FUSED_INT8, stock),
            "int8 to the int8 limit": ratios(FUSED_INT8, [LIMIT]),
            "float32 to the best float32 peer": ratios(FUSED_FLOAT, float_peers),
            "the same, weights stored in 32 bits": ratios(FUSED_WIDE, float_peers),
        },
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--streams", type=int, nargs="+", default=[1, 16, 64])
    parser.add_argument("--short", action="store_true", help="one turn for each path, not eleven")
    parser.add_argument("--json", type=Path, help="also write every measurement here")
    options = parser.parse_args()
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    speeds = measure(load_models(), options.streams, repeats=1 if options.short else 11)
    report(speeds, options.streams)
    if options.json:
        options.json.write_text(json.dumps(speeds))


if __name__ == "__main__":
    main()
