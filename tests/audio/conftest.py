import numpy as np
import pytest


@pytest.fixture(scope="session")
def speech(sample_pcm):
    return np.frombuffer(sample_pcm, np.int16)[:64000]
