"""The plain NumPy run of a stack over whole sequences: what every export is checked against."""

from collections.abc import Sequence
from typing import Any, assert_never

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from stapes_models import cell, row_conv, stack
from stapes_models.activations import FORMULAS, Activate

Frames = NDArray[Any]


def run_stack(layers: Sequence[stack.Layer], x: Frames) -> Frames:
    """Maps [batch, frames, width] to the same, with every sequence at its full length."""
    for layer in layers:
        x = _run_layer(layer, x)
    return x


def _run_layer(layer: stack.Layer, x: Frames) -> Frames:
    y: Frames
    match layer:
        case stack.Conv2d():
            y = _convolve(layer, x)
        case stack.Linear():
            y = x @ layer.weight if layer.bias is None else x @ layer.weight + layer.bias
        case stack.Activation():
            y = FORMULAS[layer.name](x, layer.alpha, layer.beta)
        case stack.Affine():
            y = x * layer.scale + layer.bias
        case stack.LayerNorm():
            centred = x - x.mean(-1, keepdims=True)
            y = _unit_power(centred, layer.epsilon) * layer.scale + layer.bias
        case stack.RmsNorm():
            y = _unit_power(x, layer.epsilon)
        case stack.RowConv():
            y = row_conv.forward(x.swapaxes(0, 1), layer.weight).swapaxes(0, 1)
        case stack.Lstmp():
            y = _recur(layer, x)
        case stack.Bidirectional():
            forward, backward = _recur(layer.forward, x), _recur(layer.backward, x)
            y = forward + backward if layer.merge == "sum" else np.dstack([forward, backward])
        case stack.ChunkBias():
            y = x + np.resize(layer.bias, x.shape[1:])
        case stack.ChunkAttention():
            y = _attend(layer, x)
        case stack.Residual():
            y = x + run_stack(layer.body, x)
        case stack.LogSoftmax():
            shifted = x - x.max(-1, keepdims=True)
            y = shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))
        case _:
            assert_never(layer)
    return y


def _unit_power(x: Frames, epsilon: float) -> Frames:
    y: Frames = x / np.sqrt((x * x).mean(-1, keepdims=True) + epsilon)
    return y


def _convolve(layer: stack.Conv2d, x: Frames) -> Frames:
    outputs, channels, *kernel = layer.weight.shape
    batch, frames, width = x.shape
    image = x.reshape(batch, frames, channels, width // channels)
    image = np.pad(image, [(0, 0), layer.time_padding, (0, 0), layer.frequency_padding])
    if image.shape[1] < kernel[0]:
        bins = (image.shape[3] - kernel[1]) // layer.stride[1] + 1
        return np.zeros((batch, 0, outputs * bins), x.dtype)
    windows = sliding_window_view(image, kernel, axis=(1, 3))
    windows = windows[:, :: layer.stride[0], :, :: layer.stride[1]]
    y: Frames = np.tensordot(windows, layer.weight, axes=([2, 4, 5], [1, 2, 3])) + layer.bias
    return y.swapaxes(2, 3).reshape(batch, y.shape[1], -1)


def _attend(layer: stack.ChunkAttention, x: Frames) -> Frames:
    heads, chunk, places = layer.scores.shape
    batch, frames, width = x.shape
    parts = x.reshape(batch, frames, 3, heads, width // 3 // heads).transpose(2, 0, 3, 1, 4)
    memories, y = places - layer.history - chunk, np.empty_like(parts[0])
    for start in range(0, frames, chunk):
        seen = np.arange(max(start - layer.history, 0), min(start + chunk, frames))
        used = np.append(np.arange(memories), seen - start + places - chunk)
        heard = np.pad(
            parts[1:, :, :, seen].astype(np.float16), [(0, 0)] * 3 + [(memories, 0), (0, 0)]
        )
        keys, values = heard + layer.offsets[:, None, :, used]
        queries = parts[0, :, :, start : start + chunk]
        scores = queries @ keys.swapaxes(2, 3) + layer.scores[:, : frames - start, used]
        weights = np.exp(scores - scores.max(-1, keepdims=True))
        y[:, :, start : start + chunk] = weights / weights.sum(-1, keepdims=True) @ values
    return np.asarray(y.swapaxes(1, 2).reshape(batch, frames, width // 3))


def cell_of(layer: stack.Lstmp) -> cell.Cell:
    def activate(activation: stack.Activation) -> Activate:
        return Activate(activation.name, activation.alpha, activation.beta)

    return cell.Cell(
        layer.recurrent_weight,
        layer.projection,
        layer.peepholes,
        layer.cell_clip,
        layer.projection_clip,
        layer.forget_bias,
        activate(layer.gate_activation),
        activate(layer.candidate_activation),
        activate(layer.cell_activation),
        activate(layer.projection_activation),
    )


def _recur(layer: stack.Lstmp, x: Frames) -> Frames:
    order = slice(None, None, -1 if layer.reverse else 1)
    gates = (x @ layer.input_weight + layer.bias).swapaxes(0, 1)[order]
    h0 = np.zeros((len(x), len(layer.recurrent_weight)), gates.dtype)
    c0 = np.zeros((len(x), len(layer.bias) // 4), gates.dtype)
    y: Frames = cell.forward(cell_of(layer), gates, h0, c0).h[1:][order].swapaxes(0, 1)
    return y
