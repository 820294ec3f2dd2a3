"""The options and the steps of a training run, shared by both of its commands."""

import argparse
import math
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

from stapes_models.network import Network, Shape
from stapes_models.products import EXACT, Products
from stapes_models.training import checkpoint
from stapes_models.training.bfloat16 import Bfloat16Products
from stapes_models.training.dataset import DataError, Dataset
from stapes_models.training.int8 import Int8Products
from stapes_models.training.model import Model
from stapes_models.training.trainer import Schedule, Trainer

RECORDINGS_FOR_MEAN = 2000
MOST_CORES = 16


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("data", nargs="+", type=Path, metavar="DATA", help="folders from `stapes prepare`")
    add("--output", required=True, type=Path, metavar="DIR", help="a run found here is resumed")
    add("--dev", action="append", default=[], type=Path, metavar="DATA", help="report errors on it")
    add("--epochs", type=positive(float), default=Schedule.epochs, help="default: %(default)g")
    add("--minutes", type=positive(float), default=math.inf, help="end sooner, after this long")
    add("--rate", type=positive(float), default=Schedule.rate, help="default: %(default)g")
    add("--rows", type=positive(int), default=Schedule.rows, help="3.2 s pieces in a batch")
    add("--regularise", action="store_true", help="for runs that hear the data dozens of times")
    add(
        "--sequence-loss",
        type=positive(int),
        default=0,
        metavar="CONTEXTS",
        help="train against a token n-gram of this size; for models with a language model",
    )
    add("--seed", type=int, default=0)
    add("--device", choices=("auto", "cpu", "cuda"), default="auto")
    add("--threads", type=positive(int))
    add(
        "--precision",
        choices=("auto", "int8", "bfloat16", "float32"),
        default="auto",
        help="of the products; auto: int8 on one or two CPU threads; bfloat16: for CPUs with AMX",
    )
    shape = parser.add_argument_group("the size of a new network")
    shape.add_argument("--width", type=positive(int), default=Shape.width)
    shape.add_argument("--cells", type=positive(int), default=Shape.cells)
    shape.add_argument("--blocks", type=positive(int), default=len(Shape.lookaheads))


class Run:
    """The run in `options.output`: resumed if it is there, else begun from `start` or afresh."""

    def __init__(self, options: argparse.Namespace, start: Model | None = None) -> None:
        self.data = [Dataset.load(folder) for folder in options.data]
        self.dev = [Dataset.load(folder) for folder in options.dev]
        self.tokens, self.features = self.data[0].tokens, self.data[0].features
        for other in self.data + self.dev:
            if (other.tokens, other.features) != (self.tokens, self.features):
                raise DataError(
                    f"{other.name} has other tokens or features than {self.data[0].name}; "
                    f"prepare it with --tokens-of {options.data[0]}"
                )
        device, products = set_up(options)
        rounds = device == "cuda" or products.takes_bfloat16
        kind = "bfloat16" if rounds else "float32" if products is EXACT else "int8"
        where = f"{device}, in {kind}"
        schedule = Schedule(
            options.epochs,
            options.minutes,
            options.rate,
            options.rows,
            options.seed,
            options.regularise,
            options.sequence_loss,
            _workers(device, options.threads),
        )
        options.output.mkdir(parents=True, exist_ok=True)
        path = options.output / "checkpoint.pt"
        if path.exists():
            state = checkpoint.load(path, self.tokens)
            report(f"resuming at step {state.progress.steps} on {where}")
        else:
            progress = checkpoint.Progress(network_aligns=start is not None)
            state = checkpoint.Checkpoint(start or self._new_model(options), self.tokens, progress)
            checkpoint.save(path, state)
            report(f"starting on {where}")
        state.model.to(device).products = products
        self.trainer = Trainer(state, schedule, path, report)

    def train(self) -> None:
        self.trainer.run(self.data, self.dev)

    def _new_model(self, options: argparse.Namespace) -> Model:
        speech = [r.frames for dataset in self.data for r in dataset.recordings if r.words]
        if not speech:
            raise DataError("no recording has any words")
        sample = speech[:: len(speech) // RECORDINGS_FOR_MEAN + 1]
        mean = np.mean([frames.mean(axis=0, dtype=np.float32) for frames in sample], axis=0)
        shares = np.array_split(range(sum(Shape.lookaheads)), options.blocks)
        sizes = options.width, options.cells, 2 * options.width
        return Model(
            Network(Shape(len(self.tokens), len(mean), *sizes, tuple(map(len, shares)))), mean
        )


def set_up(options: argparse.Namespace) -> tuple[str, Products]:
    """Readies PyTorch, and chooses the device and its products."""
    if options.threads:
        torch.set_num_threads(options.threads)
    torch.manual_seed(options.seed)
    device = _device(options.device)
    return device, _products(options.precision, device)


def report(line: str) -> None:
    print(f"{time.strftime('%H:%M:%S')}  {line}", file=sys.stderr, flush=True)


def _device(name: str) -> str:
    if name == "cuda" and not torch.cuda.is_available():
        raise DataError("PyTorch finds no CUDA device; install its CUDA build or use --device cpu")
    return "cuda" if name != "cpu" and torch.cuda.is_available() else "cpu"


def _workers(device: str, threads: int | None) -> int:
    if device == "cpu" or sys.platform != "linux":
        return 0
    return min(threads or len(os.sched_getaffinity(0)), MOST_CORES) - 1


def _products(precision: str, device: str) -> Products:
    """The int8 products use one core, so PyTorch's own overtake them on many."""
    if precision == "bfloat16":
        return Bfloat16Products(_products("auto", device))
    suits = device == "cpu" and torch.get_num_threads() <= 2
    if precision == "float32" or (precision == "auto" and not suits):
        return EXACT
    if device != "cpu":
        raise DataError("--precision int8 needs --device cpu")
    try:
        return Int8Products()
    except Exception as error:  # Without stapes, its error classes cannot be named.
        if precision == "int8":
            raise DataError(f"--precision int8 needs stapes and its kernel: {error}") from error
        return EXACT


def positive(kind: Callable[[str], float]) -> Callable[[str], float]:
    def positive_number(text: str) -> float:
        if not (value := kind(text)) > 0:
            raise ValueError(text)
        return value

    return positive_number
