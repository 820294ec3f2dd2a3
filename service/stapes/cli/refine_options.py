"""The flags of the second pass. Each has a STAPES_ environment variable."""

import argparse
import os
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from stapes.enrich.refine import Refiner

_FLAGS = (
    ("refine", "MODEL", str, None, "rewrite each utterance with Whisper: openai/whisper-base, "
     "another name on the Hugging Face hub, or a folder"),
    ("refine-threads", "N", int, None, "threads for it (default: from the CPU quota)"),
    ("refine-language", "CODE", str, "en", "the language that it hears (default: en)"),
    ("refine-queue", "N", int, 8, "live windows that may wait for it; past that, finals go out "
     "unrefined (default: 8)"),
)  # fmt: skip


def add_arguments(parser: argparse.ArgumentParser, *, live: bool = True) -> None:
    group = parser.add_argument_group("second pass")
    for name, metavar, kind, default, summary in _FLAGS if live else _FLAGS[:-1]:
        variable = f"STAPES_{name.upper().replace('-', '_')}"
        group.add_argument(
            f"--{name}",
            metavar=metavar,
            type=kind,
            default=os.environ.get(variable) or default,
            help=f"{summary} [{variable}]",
        )


def refiner_arguments(options: Any) -> dict[str, Any] | None:
    """The arguments of `Refiner`, from `options` that has the flags as attributes."""
    if not options.refine:
        return None
    given = {
        name: getattr(options, f"refine_{name}", None) for name in ("threads", "language", "queue")
    }
    chosen = {name: value for name, value in given.items() if value is not None}
    return {"model": options.refine, "device": options.device, **chosen}


def load_refiner(options: Any) -> "Refiner | None":
    if (arguments := refiner_arguments(options)) is None:
        return None
    from stapes.enrich.refine import Refiner

    return Refiner(**arguments)
