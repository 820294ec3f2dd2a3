"""The constant arrays of a front end."""

import numpy as np
from numpy.typing import NDArray

from stapes.features.config import FeatureConfig


def fft_size(config: FeatureConfig) -> int:
    length = config.window_length
    return 1 << (length - 1).bit_length() if config.kind == "fbank" else length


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
    """Kaldi's triangles: each one's first FFT bin and count, and all their weights."""
    size = fft_size(config)
    positions = np.log1p(np.arange(size // 2) * config.sample_rate / size / 700)
    low, high = np.log1p(config.low_hz / 700), np.log1p(config.top_hz / 700)
    spacing = (high - low) / (config.bins + 1)
    ranges, weights = [], []
    for center in low + spacing * np.arange(1, config.bins + 1):
        triangle = 1 - np.abs(positions - center) / spacing
        inside = np.flatnonzero(triangle > 0)
        ranges.append((inside[0] if len(inside) else 0, len(inside)))
        weights.append(triangle[inside])
    return np.array(ranges, np.int32), np.concatenate(weights).astype(np.float32)
