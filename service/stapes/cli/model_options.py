"""The flags that choose a model and how it runs. Each has a STAPES_ environment variable."""

import argparse
import os
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from stapes.recognizer import Recognizer

_FLAGS = (
    ("model", "MODEL", None, "stapes-en-large, a folder or hf:owner/name (default: embedded)"),
    ("device", "cpu|cuda|auto", "cpu", "where the network runs (default: cpu)"),
    ("threads", "N", None, "threads to compute with (default: from the CPU quota)"),
    ("precision", "int8|float32|float16", None, "default: int8 on the CPU, float16 on CUDA"),
    ("kernel", "auto|fused|fallback", "auto", "the fused kernel, or standard ONNX (default: auto)"),
)


def add_arguments(parser: argparse.ArgumentParser, *, model: bool = True) -> None:
    """Without `model`, the command adds a --model of its own."""
    group = parser.add_argument_group("model")
    for name, metavar, default, summary in _FLAGS[0 if model else 1 :]:
        variable = f"STAPES_{name.upper()}"
        group.add_argument(
            f"--{name}",
            metavar=metavar,
            type=int if name == "threads" else str,
            default=os.environ.get(variable) or default,
            help=f"{summary} [{variable}]",
        )


def load_recognizer(options: Any, model: str | None = None) -> "Recognizer":
    """`options` has the flags as attributes. `model` takes the place of --model."""
    from stapes.recognizer import Recognizer

    model = model or getattr(options, "model", None)
    return Recognizer(
        None if model == "embedded" else model,
        device=options.device,
        threads=options.threads,
        precision=options.precision,
        kernel=options.kernel,
    )
