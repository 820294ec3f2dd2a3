"""A scripted stand-in for Whisper, and finals that carry audio."""

import threading
from dataclasses import replace

import numpy as np

from stapes.enrich.refine.whisper import Reading
from stapes.events import Clip
from support.finals import spoken

RATE = 16000


def heard(text, start=0.0, *, level=0.3, **fields):
    """A final whose clip has a burst of sound for each word, and half a second around them."""
    final = spoken(text, start + 0.5, **fields)
    samples = np.zeros(round((final.end + 0.5 - start) * RATE), np.float32)
    for word in final.words:
        burst = samples[round((word.start - start) * RATE) : round((word.end - start) * RATE)]
        burst[:] = level * np.sin(np.arange(len(burst)) / 3)
    return replace(final, audio=Clip(samples, RATE, start))


def seconds(request):
    return len(request.samples) / RATE


def reading(text, start=0.5, *, confidence=0.9, **fields):
    """What Whisper might say of `heard` audio: the same pace, a little late."""
    words = spoken(text, start + 0.04, confidence=confidence).words if text else ()
    return Reading(words, **fields)


class Script:
    """Gives its readings in turn, and then the last one for ever. It waits while `go` is clear."""

    languages = ("en", "es")

    def __init__(self, *readings):
        self.readings, self.calls = list(readings), []
        self.entered, self.go = threading.Event(), threading.Event()
        self.go.set()

    def read(self, request):
        self.calls.append(request)
        self.entered.set()
        assert self.go.wait(120)
        result = self.readings[min(len(self.calls), len(self.readings)) - 1]
        if isinstance(result, Exception):
            raise result
        return result
