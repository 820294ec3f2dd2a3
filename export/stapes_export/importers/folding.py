"""Rewrites of imported layers that keep their results and save work in each step."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from stapes_models import stack
from stapes_models.stack import Weights


def batch_norm(
    scale: Weights, bias: Weights, mean: Weights, variance: Weights, epsilon: float
) -> stack.Affine:
    gain = scale / np.sqrt(variance + epsilon)
    return stack.Affine(gain, bias - mean * gain)


def fold_affines(layers: Sequence[stack.Layer]) -> list[stack.Layer]:
    """Merges each Affine into the weights before it, where those can take it."""
    folded: list[stack.Layer] = []
    for layer in layers:
        if isinstance(layer, stack.Residual):
            layer = stack.Residual(fold_affines(layer.body))
        if isinstance(layer, stack.Affine) and folded and (merged := _merged(folded[-1], layer)):
            folded[-1] = merged
        else:
            folded.append(layer)
    return folded


def _merged(layer: stack.Layer, affine: stack.Affine) -> stack.Layer | None:
    scale, bias = affine.scale, affine.bias
    match layer:
        case stack.Linear():
            shifted = bias if layer.bias is None else layer.bias * scale + bias
            return stack.Linear(layer.weight * scale, shifted)
        case stack.Affine() | stack.LayerNorm():
            return replace(layer, scale=layer.scale * scale, bias=layer.bias * scale + bias)
        case stack.Conv2d():
            by_channel = np.stack([scale, bias]).reshape(2, len(layer.weight), -1)
            if (by_channel == by_channel[..., :1]).all():
                scale, bias = by_channel[..., 0]
                weight = layer.weight * scale[:, None, None, None]
                return replace(layer, weight=weight, bias=layer.bias * scale + bias)
    return None
