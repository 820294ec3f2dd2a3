"""Lets one piece of code compute on NumPy arrays and on PyTorch tensors."""

import sys
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = Any


def namespace(array: Array) -> Any:
    """`numpy` or `torch`. PyTorch is never imported for NumPy arrays."""
    return np if isinstance(array, np.ndarray) else sys.modules["torch"]


def new(like: Array, *shape: int) -> Array:
    """An uninitialised array of the same kind, type and device."""
    return np.empty(shape, like.dtype) if isinstance(like, np.ndarray) else like.new_empty(shape)


def capped_rows(rows: Array, limit: float) -> Array:
    """Each row, scaled down if it is longer than `limit`."""
    if isinstance(rows, np.ndarray):
        return rows * (limit / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), limit))
    return rows.renorm(2, 0, limit)
