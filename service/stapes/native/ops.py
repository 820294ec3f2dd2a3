"""Registers the fused ops with ONNX Runtime."""

import ctypes
import functools
import itertools
import os
from typing import Any

from stapes.errors import DeviceError, OptionError
from stapes.native import library_path, load

PRECISIONS = ("int8", "float32")


@functools.cache
def instruction_sets() -> tuple[str, ...]:
    """Those that run on this processor, the fastest first."""
    name_at = load("ops").stapes_instruction_set
    name_at.argtypes, name_at.restype = [ctypes.c_size_t], ctypes.c_char_p
    names = itertools.takewhile(bool, map(name_at, itertools.count()))
    return tuple(name.decode() for name in names)


def register(session_options: Any, precision: str, instruction_set: str | None = None) -> str:
    """Makes a CPU session with these options run the fused ops, and gives the kernel's name.

    Do not use it for CUDA: the fused ops would claim the nodes there too, and run on the CPU.
    """
    if precision not in PRECISIONS:
        raise OptionError(f"precision must be {' or '.join(PRECISIONS)}, not '{precision}'")
    available = instruction_sets()
    chosen = instruction_set or os.environ.get("STAPES_INSTRUCTION_SET") or available[0]
    if chosen not in available:
        raise DeviceError(
            f"the instruction set '{chosen}' does not run on this processor; "
            f"set STAPES_INSTRUCTION_SET to one of: {', '.join(available)}"
        )
    session_options.add_session_config_entry("stapes.precision", precision)
    session_options.add_session_config_entry("stapes.instruction_set", chosen)
    try:
        session_options.register_custom_ops_library(str(library_path("ops")))
    except Exception as error:  # ONNX Runtime's errors share no narrower class.
        raise DeviceError(f"ONNX Runtime cannot load the fused ops: {error}") from None
    return f"fused {precision} {chosen}"
