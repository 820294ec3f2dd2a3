"""The flags of the second pass. Each has a STAPES_ environment variable."""

import argparse
from typing import Any

from stapes.server.flags import add_shared_flags


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("second pass")
    add_shared_flags(group, "refine", "refine_threads", "refine_language")


def refiner_arguments(options: Any) -> dict[str, Any] | None:
    """The arguments of `Refiner`, from `options` that has the flags as attributes."""
    if not options.refine:
        return None
    threads = {} if options.refine_threads is None else {"threads": options.refine_threads}
    language = options.refine_language
    return {"model": options.refine, "device": options.device, "language": language, **threads}
