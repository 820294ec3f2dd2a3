import numpy as np
import pytest

from stapes.audio.pauses import may_be_speech, quietest_moment

TIME = np.arange(5 * 16000) / 16000
HISS = np.random.default_rng(0).normal(0, 0.05, len(TIME))
STEADY = {
    "silence": 0 * TIME,
    "hiss": HISS,
    "hum": sum(0.1 / n * np.sin(2 * np.pi * 60 * n * TIME) for n in range(1, 9)),
    "tone": 0.3 * np.sin(2 * np.pi * 1000 * TIME),
    "hiss that starts": HISS * (TIME > 2),
    "hiss that stops": HISS * (TIME < 2),
}


@pytest.mark.parametrize("name", STEADY)
def test_steady_sounds_are_not_speech(name):
    assert not may_be_speech(STEADY[name].astype(np.float32), 16000)


def test_quiet_noisy_and_brief_speech_is_speech(sample_audio):
    speech = sample_audio[: len(TIME)]
    assert may_be_speech(speech / 300, 16000)
    assert may_be_speech(speech + HISS * speech.std() / HISS.std(), 16000)
    assert may_be_speech(speech[10000:18000], 16000)
    assert may_be_speech(speech[::2], 8000)


def test_the_quietest_moment_is_the_middle_of_the_pause():
    samples = (HISS * np.where((TIME > 3) & (TIME < 3.5), 0.1, 1)).astype(np.float32)
    assert quietest_moment(samples, 16000, 0.5) == pytest.approx(3.25, abs=0.03)
