"""Finds and loads the C libraries that are built from service/native."""

import ctypes
import functools
import os
import sys
from pathlib import Path

from stapes.errors import DeviceError


def library_path(name: str) -> Path:
    """STAPES_NATIVE_DIR points at another build, such as one with sanitizers."""
    folder = os.environ.get("STAPES_NATIVE_DIR") or Path(__file__).parent
    suffix = {"darwin": "dylib", "win32": "dll"}.get(sys.platform, "so")
    return Path(folder, f"libstapes_{name}.{suffix}").absolute()


@functools.cache
def load(name: str) -> ctypes.CDLL:
    """Calls into the library release the GIL."""
    try:
        return ctypes.CDLL(str(library_path(name)))
    except OSError as error:
        raise DeviceError(
            f"the native library '{name}' cannot be loaded ({error}). Reinstall stapes, "
            "or in a checkout run: python service/native/build.py"
        ) from None
