"""Fixtures that every area of the tests shares."""

import os
import wave

os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import numpy as np
import pytest

from stapes import sample


@pytest.fixture(scope="session")
def sample_path():
    return sample.PATH


@pytest.fixture(scope="session")
def sample_text():
    return sample.TEXT


@pytest.fixture(scope="session")
def sample_pcm():
    """The bundled sample as bytes: 16 kHz, mono, pcm_s16le."""
    with wave.open(str(sample.PATH)) as recording:
        return recording.readframes(recording.getnframes())


@pytest.fixture(scope="session")
def sample_audio(sample_pcm):
    """The bundled sample as float32, read-only."""
    samples = np.frombuffer(sample_pcm, "<i2").astype(np.float32) / 32768
    samples.flags.writeable = False
    return samples


@pytest.fixture(scope="session")
def recognizer():
    """The embedded model."""
    from stapes import Recognizer

    return Recognizer(threads=1)
