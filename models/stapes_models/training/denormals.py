"""Tiny gradients become denormal numbers, on which a CPU is many times slower."""

import contextlib
from collections.abc import Iterator

import torch


@contextlib.contextmanager
def flushed() -> Iterator[None]:
    """They count as zero inside. The setting changes all of a thread's arithmetic, so it ends."""
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)
