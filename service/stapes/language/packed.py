"""The n-gram model as it is stored and searched. service/native/search/ngram.h has the layout."""

from __future__ import annotations

import ctypes
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stapes import native
from stapes.language.arrays import ArrayFile
from stapes.language.model import LEAST_PROBABILITY, NgramModel, Values, chained_frequencies
from stapes.language.tree import MAX_ORDER, Level, extend, make_keys

MAGIC = b"STAPESLM"
CODE_BITS = 6
BACKOFF_LEVELS = 256
Context = ctypes.c_uint32 * (MAX_ORDER - 1)

_ARRAYS = ("entries", "marks", "children", "backoffs", "probability_table", "backoff_table")


class _NativeLevel(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_void_p) for name in _ARRAYS),
        ("count", ctypes.c_uint32),
        ("context_count", ctypes.c_uint32),
    )


class _NativeNgrams(ctypes.Structure):
    _fields_ = (
        ("levels", _NativeLevel * MAX_ORDER),
        ("order", ctypes.c_uint32),
        ("entry_bytes", ctypes.c_uint32),
    )


def pack_model(model: NgramModel) -> tuple[dict[str, int], dict[str, NDArray[Any]]]:
    """The facts and the arrays of a model's file."""
    entry_bytes = 3 if len(model.tree[0]) <= 1 << (24 - CODE_BITS) else 4
    facts = {"order": len(model.tree), "entry_bytes": entry_bytes}
    arrays: dict[str, NDArray[Any]] = {}
    for depth, level in enumerate(model.tree):
        codes, probability_table = _quantize(model.probabilities[depth], 1 << CODE_BITS)
        entries = (level.words.astype("<u4") << CODE_BITS | codes).view(np.uint8).reshape(-1, 4)
        child_counts, backoffs = np.zeros(len(level), np.intp), np.ones(len(level), np.float32)
        if depth + 1 < len(model.tree):
            child_counts = np.bincount(model.tree[depth + 1].contexts, minlength=len(level))
            backoffs = model.backoffs[depth]
        is_context = child_counts > 0
        backoff_codes, backoff_table = _quantize(backoffs[is_context], BACKOFF_LEVELS)
        parts: tuple[NDArray[Any], ...] = (
            np.append(entries[:, :entry_bytes], np.uint8(0)),
            _marks(is_context if is_context.any() else is_context[:0]),
            np.append(0, child_counts[is_context].cumsum()).astype("<u4"),
            backoff_codes,
            probability_table,
            backoff_table,
        )
        arrays |= {f"{name}{depth}": part for name, part in zip(_ARRAYS, parts, strict=True)}
        facts[f"count{depth}"] = len(level)
    return facts, arrays


def _marks(is_context: NDArray[np.bool_]) -> NDArray[np.uint32]:
    blocks = np.pad(is_context, (0, -len(is_context) % 32)).reshape(-1, 32)
    counts = blocks.sum(axis=1)
    bits = np.packbits(blocks.ravel(), bitorder="little").view("<u4")
    return np.stack([counts.cumsum() - counts, bits], axis=1).astype("<u4")


def _quantize(values: Values, levels: int) -> tuple[NDArray[np.uint8], Values]:
    """Codes, and the log10 that each stands for.

    Cells are as dense as the cube root of the values' density, which minimises squared error.
    """
    logs = np.log10(np.maximum(values, LEAST_PROBABILITY), dtype=np.float64)
    fine = (np.clip(logs, -12, 12) * 512 + 12 * 512).astype(np.intp)
    fine -= fine.min(initial=fine.max(initial=0))
    density = np.cbrt(np.bincount(fine))
    density += density.sum() / max(4 * len(density), 1)  # so that no cell spans a wide gap
    cells = (density.cumsum() - density) * levels / max(density.sum(), 1)
    codes = cells.astype(np.intp)[fine]
    means = np.bincount(codes, logs, levels) / np.maximum(np.bincount(codes, minlength=levels), 1)
    return codes.astype(np.uint8), means.astype("<f4")


class PackedModel:
    """Answers from the mapped file; nothing is copied."""

    def __init__(self, file: ArrayFile) -> None:
        self._file = file
        self.order = file.number("order", 1, MAX_ORDER)
        self._entry_bytes = file.number("entry_bytes", 3, 4)
        self.counts = [file.number(f"count{depth}") for depth in range(self.order)]
        self._levels = [self._read_level(depth) for depth in range(self.order)]
        self._native = _NativeNgrams(order=self.order, entry_bytes=self._entry_bytes)
        for depth, arrays in enumerate(self._levels):
            addresses = (arrays[name].ctypes.data for name in _ARRAYS)
            level = _NativeLevel(*addresses, self.counts[depth], len(arrays["backoffs"]))
            self._native.levels[depth] = level
        self.address = ctypes.addressof(self._native)

    def _read_level(self, depth: int) -> Mapping[str, NDArray[Any]]:
        count = self.counts[depth]
        context_count = len(self._file.array(f"backoffs{depth}", "u1"))
        shapes = (
            ("u1", count * self._entry_bytes + 1),
            ("<u4", (count + 31) // 32 * 2 if context_count else 0),
            ("<u4", context_count + 1),
            ("u1", context_count),
            ("<f4", 1 << CODE_BITS),
            ("<f4", BACKOFF_LEVELS),
        )
        arrays = {
            name: self._file.array(f"{name}{depth}", *shape)
            for name, shape in zip(_ARRAYS, shapes, strict=True)
        }
        if not all((abs(arrays[name]) < 20).all() for name in _ARRAYS[-2:]):
            raise self._file.damaged("a probability is out of range")
        return arrays

    def score(self, words: Sequence[int]) -> list[float]:
        """The log10 probability of each word, from the start of a sentence."""
        library, context, scores = _library(), Context(), []
        library.ngram_start(self.address, context)
        for word in words:
            previous, context = context, Context()
            scores.append(library.ngram_score(self.address, previous, word, context))
        return scores

    def unpack(self, word_frequencies: Values) -> NgramModel:
        """The model in the form that can be mixed and pruned."""
        tree = [Level.unigrams(self.counts[0])]
        probabilities, backoffs = [], []
        for depth, arrays in enumerate(self._levels):
            entries = np.zeros((self.counts[depth], 4), np.uint8)
            entries[:, : self._entry_bytes] = arrays["entries"][:-1].reshape(-1, self._entry_bytes)
            values = entries.view("<u4").ravel()
            probabilities.append((10 ** arrays["probability_table"])[values % (1 << CODE_BITS)])
            if depth:
                words = (values >> CODE_BITS).astype(np.int32)
                contexts, weights = self._contexts(depth - 1)
                keys = make_keys(contexts, words)
                if (np.diff(keys) <= 0).any() or (words >= self.counts[0]).any():
                    raise self._file.damaged("its n-grams are out of order")
                tree.append(extend(tree, keys))
                backoffs.append(weights)
                if (tree[-1].suffixes < 0).any():
                    raise self._file.damaged("an n-gram lacks its suffix")
        frequencies = chained_frequencies(tree, probabilities, word_frequencies)
        return NgramModel(tree, probabilities, backoffs, frequencies)

    def _contexts(self, depth: int) -> tuple[NDArray[np.int32], Values]:
        """The context of each n-gram of the next level, and this level's back-off weights."""
        arrays = self._levels[depth]
        bits = np.unpackbits(arrays["marks"][1::2].copy().view(np.uint8), bitorder="little")
        contexts = np.flatnonzero(bits[: self.counts[depth]]).astype(np.int32)
        starts = arrays["children"].astype(np.int64)
        sizes = starts[1:] - starts[:-1]
        if (
            len(contexts) != len(sizes)
            or (sizes < 0).any()
            or sizes.sum() != self.counts[depth + 1]
        ):
            raise self._file.damaged("its levels do not match")
        weights = np.ones(self.counts[depth], np.float32)
        weights[contexts] = (10 ** arrays["backoff_table"])[arrays["backoffs"]]
        return np.repeat(contexts, sizes), weights


@cache
def _library() -> ctypes.CDLL:
    library, pointer = native.load("search"), ctypes.c_void_p
    library.ngram_start.argtypes = (pointer, pointer)
    library.ngram_start.restype = None
    library.ngram_score.argtypes = (pointer, pointer, ctypes.c_uint32, pointer)
    library.ngram_score.restype = ctypes.c_float
    return library
