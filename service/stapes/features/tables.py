"""The constant arrays of a front end."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from stapes.features.config import FeatureConfig

_SLANEY_STEP = np.log(6.4) / 27  # above 1 kHz, which is 15 mels


def window(config: FeatureConfig) -> NDArray[np.float32]:
    length = config.window_length
    shape = config.window.removeprefix("periodic_")
    period = length if shape != config.window else max(1, length - 1)
    cosine = np.cos(2 * np.pi * np.arange(length) / period)
    shapes = {
        "hann": 0.5 - 0.5 * cosine,
        "povey": (0.5 - 0.5 * cosine) ** 0.85,
        "hamming": 0.54 - 0.46 * cosine,
        "rectangular": np.ones(length),
    }
    return np.asarray(shapes[shape], np.float32)


def twiddles(size: int) -> NDArray[np.complex64]:
    return np.asarray(np.exp(-2j * np.pi * np.arange(size) / size), np.complex64)


def mel_bank(config: FeatureConfig) -> tuple[NDArray[np.int32], NDArray[np.float32]]:
    """Each triangle's first FFT bin and count, and all their weights."""
    count, size = config.mel_bins or config.bins, config.fft_size
    hertz = np.arange(size // 2) * config.sample_rate / size
    low, high = _to_mel(np.array([config.low_hz, config.top_hz]), config.mel_scale)
    spacing = (high - low) / (count + 1)
    mels = low + spacing * np.arange(count + 2)
    corners = _to_hertz(mels, config.mel_scale)
    positions = _to_mel(hertz, config.mel_scale)
    ranges, weights = [], []
    for index in range(count):
        left, center, right = corners[index : index + 3]
        if config.mel_scale == "kaldi":
            triangle = 1 - np.abs(positions - mels[index + 1]) / spacing
        else:
            triangle = np.interp(hertz, [left, center, right], [0, 1, 0])
        if config.mel_norm == "slaney":
            triangle *= 2 / (right - left)
        inside = np.flatnonzero(triangle > 0)
        ranges.append((inside[0] if len(inside) else 0, len(inside)))
        weights.append(triangle[inside])
    return np.array(ranges, np.int32), np.concatenate(weights).astype(np.float32)


def cosines(terms: int, size: int) -> NDArray[np.float32]:
    """The first rows of the orthonormal DCT-II."""
    table = np.cos(np.pi / size * np.outer(np.arange(terms), np.arange(size) + 0.5))
    table[0] /= np.sqrt(2)
    return np.asarray(table * np.sqrt(2 / size), np.float32)


def _to_mel(hertz: NDArray[Any], scale: str) -> NDArray[Any]:
    if scale != "slaney":
        return np.asarray(np.log1p(hertz / 700))
    above = 15 + np.log(np.maximum(hertz, 1000) / 1000) / _SLANEY_STEP
    return np.asarray(np.where(hertz < 1000, hertz * 15 / 1000, above))


def _to_hertz(mels: NDArray[Any], scale: str) -> NDArray[Any]:
    if scale != "slaney":
        return np.asarray(700 * np.expm1(mels))
    above = 1000 * np.exp((mels - 15) * _SLANEY_STEP)
    return np.asarray(np.where(mels < 15, mels * 1000 / 15, above))
