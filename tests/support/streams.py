"""Small models that speak in words, and ways to drive a stream."""

import dataclasses
import queue
import string

import numpy as np

from stapes import Done, Failed, Final
from stapes.features import FeatureConfig
from stapes_export import export_stack
from stapes_models import stack
from support.bundles import FEATURES, TOKENS, tiny_stack

FRAME_SECONDS = 0.04


def babbling_bundle(folder, **settings):
    """Random weights that turn speech into many short words."""
    letters = string.ascii_lowercase
    tokens = ["<blank>", *letters[:13], *("\u2581" + letter for letter in letters[13:])]
    layers = tiny_stack(outputs=len(tokens))
    bias = layers[-1].bias.copy()
    bias[0] += 5.0
    layers[-1] = dataclasses.replace(layers[-1], bias=bias)
    defaults = {"features": FEATURES, "tokens": tokens, "licence": "Apache-2.0"}
    return export_stack(layers, folder, **defaults | settings)


def scripted_bundle(folder, lookahead=7, **settings):
    """Says what `script` writes, after a lookahead, so that a test decides every frame."""
    taps = np.zeros((lookahead + 1, len(TOKENS)), np.float32)
    taps[0] = 1
    features = FeatureConfig(kind="external", bins=len(TOKENS), shift=640)
    return export_stack(
        [stack.RowConv(taps)], folder, features=features, tokens=TOKENS, licence="MIT", **settings
    )


def script(text):
    """A 40 ms frame for each character. A full stop is a blank, and a space starts a word."""
    numbers = [TOKENS.index({".": "<blank>", " ": "\u2581"}.get(c, c)) for c in text]
    return 9 * np.eye(len(TOKENS), dtype=np.float32)[numbers]


def pieces(data, size):
    return (data[start : start + size] for start in range(0, len(data), size))


def run(stream, messages):
    """Every event of the stream, to its end."""
    return [event for message in messages for event in stream.accept(message)] + stream.finish()


def finals(events):
    return [event for event in events if isinstance(event, Final)]


def words(events):
    return [word for final in finals(events) for word in final.words]


class Inbox:
    """An engine's callback that a test can wait on."""

    def __init__(self):
        self._queue = queue.SimpleQueue()

    def __call__(self, notices):
        for notice in notices:
            self._queue.put(notice)

    def until(self, kind=Done):
        """The notices up to and including the next of a kind, or a failure."""
        notices = [self._queue.get(timeout=120)]
        while not isinstance(notices[-1], kind | Failed):
            notices.append(self._queue.get(timeout=120))
        return notices

    def is_empty(self):
        return self._queue.empty()
