"""Telling pauses and steady noise from speech, by level alone."""

import numpy as np
from numpy.typing import NDArray

_HOP_SECONDS = 0.01
_BAND_EDGES_HZ = (200, 700, 1800, 3800)
_SYLLABLE_HOPS = 12
# Hiss and hum wander by up to 4 dB in these bands. A syllable rises far more, even at 0 dB SNR.
_SYLLABLE_DB = 5.0
_SPEECH_RANGE_DB = 30.0
_SILENCE = 1e-11


def quietest_moment(samples: NDArray[np.float32], sample_rate: int, width: float) -> float:
    """The middle of the quietest `width` seconds, in seconds."""
    level = np.sqrt(_band_power(samples, sample_rate).sum(axis=1))
    hops = max(round(width / _HOP_SECONDS), 1)
    if len(level) <= hops:
        return len(samples) / sample_rate / 2
    first = int(np.convolve(level, np.ones(hops), "valid").argmin())
    return (first + (hops + 1) / 2) * round(_HOP_SECONDS * sample_rate) / sample_rate


def first_sound(samples: NDArray[np.float32], sample_rate: int) -> float:
    """The seconds of quiet before anything that is loud enough to be speech."""
    power = _band_power(samples, sample_rate).sum(axis=1)
    if not len(power):
        return 0.0
    return int((power >= power.max() * 10 ** (-_SPEECH_RANGE_DB / 10)).argmax()) * _HOP_SECONDS


def may_be_speech(samples: NDArray[np.float32], sample_rate: int) -> bool:
    """False for silence and steady noise, also where one gives way to the other."""
    power = _band_power(samples, sample_rate)
    if len(power) < _SYLLABLE_HOPS:
        return bool(samples.any())
    smooth = np.lib.stride_tricks.sliding_window_view(power, _SYLLABLE_HOPS, axis=0).mean(axis=-1)
    decibels = 10 * np.log10(smooth + _SILENCE)
    rise = decibels - np.minimum.accumulate(decibels)
    fall = decibels - np.minimum.accumulate(decibels[::-1])[::-1]
    # A clip of a word or two may be cut too closely to show both.
    is_brief = len(samples) < sample_rate
    return bool(
        (np.maximum(rise, fall) if is_brief else np.minimum(rise, fall)).max() > _SYLLABLE_DB
    )


def _band_power(samples: NDArray[np.float32], sample_rate: int) -> NDArray[np.float64]:
    """Mean square in each band of speech, [hops, bands]."""
    hop = round(_HOP_SECONDS * sample_rate)
    if len(samples) < 2 * hop:
        return np.zeros((0, len(_BAND_EDGES_HZ) - 1))
    frames = np.lib.stride_tricks.sliding_window_view(samples, 2 * hop)[::hop]
    spectrum = np.abs(np.fft.rfft(frames * np.hanning(2 * hop).astype(np.float32)) / hop) ** 2
    edges = [round(hertz * 2 * hop / sample_rate) for hertz in _BAND_EDGES_HZ]
    return np.add.reduceat(spectrum, edges, axis=1, dtype=np.float64)[:, :-1]
