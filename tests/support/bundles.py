"""Tiny models with random weights."""

import string

import numpy as np

from stapes.features.config import FeatureConfig
from stapes_export import export_stack
from stapes_models import stack

TOKENS = ("<blank>", "\u2581", *string.ascii_lowercase)
FEATURES = FeatureConfig(bins=16, log_floor=1.0, normalization="running_mean", mean=(14.0,))


class RandomLayers:
    def __init__(self, seed=0):
        self.random = np.random.default_rng(seed)

    def array(self, *shape, scale=0.3):
        return (self.random.standard_normal(shape) * scale).astype(np.float32)

    def linear(self, inputs, outputs, gain=1.0):
        weight = self.array(inputs, outputs, scale=gain * inputs**-0.5)
        return stack.Linear(weight, self.array(outputs))

    def conv(self, inputs, outputs, kernel, *settings):
        weight = self.array(outputs, inputs, *kernel, scale=(inputs * np.prod(kernel)) ** -0.5)
        return stack.Conv2d(weight, self.array(outputs), *settings)

    def norm(self, width):
        return stack.LayerNorm(1 + self.array(width), self.array(width))

    def row_conv(self, width, lookahead):
        return stack.RowConv(self.array(lookahead + 1, width, scale=0.6))

    def lstmp(self, inputs, cells, outputs=None, peepholes=False, **settings):
        recurrent = outputs or cells
        return stack.Lstmp(
            self.array(inputs, 4 * cells, scale=inputs**-0.5),
            self.array(recurrent, 4 * cells, scale=recurrent**-0.5),
            self.array(4 * cells),
            self.array(cells, outputs, scale=2 * cells**-0.5) if outputs else None,
            self.array(3, cells) if peepholes else None,
            **settings,
        )


def tiny_stack(seed=0, outputs=28, bidirectional=False):
    """The embedded model's kinds of layer, on 16 bins: 40 ms frames and a lookahead of 3."""
    make = RandomLayers(seed)
    last = make.lstmp(12, 10, 12, peepholes=True, cell_clip=3.0)
    if bidirectional:
        last = stack.Bidirectional(last, make.lstmp(12, 10, 12, reverse=True), "sum")
    return [
        make.conv(1, 4, (6, 3), (4, 2), (2, 0), (1, 1)),
        stack.Activation("relu"),
        make.linear(32, 12),
        stack.Residual([make.norm(12), make.row_conv(12, 2), make.lstmp(12, 16, 12)]),
        stack.Residual([make.norm(12), make.row_conv(12, 1), last]),
        make.norm(12),
        make.linear(12, outputs, gain=4.0),
    ]


def tiny_bundle(folder, *, seed=0, raw=False, bidirectional=False, **settings):
    """Spells nonsense with greedy CTC, or with `raw` gives five numbers a frame."""
    layers = tiny_stack(seed, 5 if raw else len(TOKENS), bidirectional)
    defaults = {"features": FEATURES, "tokens": () if raw else TOKENS, "licence": "Apache-2.0"}
    return export_stack(layers, folder, **defaults | settings)
