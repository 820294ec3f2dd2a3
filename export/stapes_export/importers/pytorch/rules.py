"""What each supported PyTorch function or recurrent module adds to a stack.

A rule has the parameters of its function, with a `Traced` in place of each tensor that comes from
the input.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from torch import Tensor, nn

from stapes_export.importers import folding
from stapes_export.importers.pytorch.convolution import convolution
from stapes_export.importers.pytorch.traced import Traced, UnsupportedError, array
from stapes_export.importers.pytorch.windows import einsum, stacked, weighed, window_sum
from stapes_export.importers.tensors import Tensors
from stapes_export.shapes import output_width
from stapes_models import stack
from stapes_models.nn import LSTMP, RowConv

Rule = Callable[..., Traced]

SEQUENCE_MODULES = (nn.LSTM, LSTMP, RowConv)


def sequence_module(module: nn.LSTM | LSTMP | RowConv, x: Traced) -> Traced:
    x = stacked(x)
    if x.places.shape[int(module.batch_first and x.places.dim() == 3)] != x.frames:
        raise UnsupportedError(
            "a layer that runs along the batch, not time; check batch_first and input_axes"
        )
    if isinstance(module, RowConv):
        x.require_whole_frames(-1)
        return x.then(module.to_layer())
    layers = [module.to_layer()] if isinstance(module, LSTMP) else _lstm_layers(module)

    def fed(layer: stack.Lstmp) -> stack.Lstmp:
        return replace(layer, input_weight=x.input_rows(layer.input_weight))

    first = layers[0]
    if isinstance(first, stack.Bidirectional):
        first = stack.Bidirectional(fed(first.forward), fed(first.backward))
    else:
        first = fed(first)
    return x.mapped(output_width([first, *layers[1:]], x.width), first, *layers[1:])


def _lstm_layers(module: nn.LSTM) -> list[stack.Lstmp | stack.Bidirectional]:
    names = [name for name in dir(module) if name.startswith(("weight_", "bias_"))]
    tensors = Tensors({name: array(getattr(module, name)) for name in names}, "nn.LSTM")
    layers: list[stack.Lstmp | stack.Bidirectional] = []
    width = module.input_size
    for number in range(module.num_layers):
        forward = tensors.pytorch_lstm(f"{{}}_l{number}", width)
        if module.bidirectional:
            backward = tensors.pytorch_lstm(f"{{}}_l{number}_reverse", width, reverse=True)
            layers.append(stack.Bidirectional(forward, backward))
        else:
            layers.append(forward)
        width = output_width(layers[-1:], width)
    return layers


def _linear(x: Traced, weight: Tensor, bias: Tensor | None = None) -> Traced:
    x = stacked(x)
    layer = stack.Linear(x.input_rows(array(weight).T), None if bias is None else array(bias))
    return x.mapped(len(weight), layer)


def _batch_norm(
    x: Traced,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Traced:
    if training or running_mean is None:
        raise UnsupportedError("batch norm without running statistics, which cannot stream")

    if x.places.dim() == 3:
        x = stacked(x, 1)

    def spread(values: Tensor | None, absent: float) -> stack.Weights:
        trailing = [1] * (x.places.dim() - 2)
        return x.by_column(absent if values is None else values.reshape(-1, *trailing))

    statistics = spread(running_mean, 0), spread(running_var, 1)
    return x.then(folding.batch_norm(spread(weight, 1), spread(bias, 0), *statistics, eps))


def _layer_norm(
    x: Traced,
    normalized_shape: Any,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Traced:
    x = stacked(x)
    replace(x, places=x.places.flatten(-len(normalized_shape))).require_whole_frames(-1)
    scale, shift = 1.0 if weight is None else weight, 0.0 if bias is None else bias
    return x.then(stack.LayerNorm(x.by_column(scale), x.by_column(shift), eps))


def _rms_norm(
    x: Traced, normalized_shape: Any, weight: Tensor | None = None, eps: float | None = None
) -> Traced:
    x = stacked(x)
    replace(x, places=x.places.flatten(-len(normalized_shape))).require_whole_frames(-1)
    x = x.then(stack.RmsNorm(float(np.finfo(np.float32).eps) if eps is None else eps))
    return x if weight is None else _affine(x, weight, 0.0)


def _log_softmax(x: Traced, dim: int, *_: Any, **__: Any) -> Traced:
    x.require_whole_frames(dim)
    return x.then(stack.LogSoftmax())


def _affine(x: Traced, scale: Any, bias: Any) -> Traced:
    return x.then(stack.Affine(x.by_column(scale), x.by_column(bias)))


def _add(a: Any, b: Any) -> Traced:
    if not isinstance(a, Traced):
        return _affine(b, 1.0, a)
    if not isinstance(b, Traced):
        return _affine(a, 1.0, b)
    skip, body = sorted((a, b), key=lambda side: len(side.layers))
    shared = all(ours is theirs for ours, theirs in zip(skip.layers, body.layers, strict=False))
    if not shared or not skip.places.equal(body.places):
        raise UnsupportedError("a sum of two branches, unless it is x + f(x)")
    return skip.then(stack.Residual(list(body.layers[len(skip.layers) :])))


def _constant(value: Any) -> Any:
    if isinstance(value, Traced):
        raise UnsupportedError("a product, quotient or difference of two branches")
    return value


def _multiply(a: Any, b: Any) -> Traced:
    x, factor = (a, _constant(b)) if isinstance(a, Traced) else (b, a)
    try:
        return _affine(x, factor, 0.0)
    except UnsupportedError:
        if x.places.numel() <= x.frames * x.width:
            raise
        return weighed(x, factor)  # its windows overlap


def _subtract(a: Any, b: Any) -> Traced:
    return _affine(a, 1.0, -_constant(b)) if isinstance(a, Traced) else _affine(b, -1.0, a)


def _activation(name: str, alpha: float = 0.0, beta: float = 0.0) -> Rule:
    return lambda x, inplace=False: x.then(stack.Activation(name, float(alpha), float(beta)))


def _clamp(x: Traced, min: float | None = None, max: float | None = None) -> Traced:
    return _activation("clamp", -3e38 if min is None else min, 3e38 if max is None else max)(x)


def _softplus(x: Traced, beta: float = 1.0, threshold: float = 20.0) -> Traced:
    if beta != 1:
        raise UnsupportedError("softplus with a beta other than 1")
    return _activation("softplus")(x)


def _dropout(x: Traced, p: float = 0.5, training: bool = True, inplace: bool = False) -> Traced:
    if training and p:
        raise UnsupportedError("dropout that stays on in evaluation mode")
    return x


RULES: dict[str, Rule] = {
    "linear": _linear,
    "conv1d": lambda x, *args, **named: convolution(stacked(x, -2), *args, **named),
    "conv2d": convolution,
    "batch_norm": _batch_norm,
    "layer_norm": _layer_norm,
    "rms_norm": _rms_norm,
    "log_softmax": _log_softmax,
    "softmax": lambda *args, **named: replace(_log_softmax(*args, **named), is_softmax=True),
    "sum": window_sum,
    "einsum": einsum,
    "add": _add,
    "sub": _subtract,
    "mul": _multiply,
    "div": lambda x, by: _affine(x, 1 / _constant(by), 0.0),
    **{name: _activation(name) for name in ("relu", "tanh", "sigmoid", "softsign")},
    "silu": _activation("swish"),
    "gelu": lambda x, approximate="none": x.then(
        stack.Activation("gelu_tanh" if approximate == "tanh" else "gelu")
    ),
    "relu6": _activation("clamp", 0, 6),
    "softplus": _softplus,
    "clamp": _clamp,
    "clip": _clamp,
    "hardtanh": lambda x, min_val=-1.0, max_val=1.0, inplace=False: _clamp(x, min_val, max_val),
    "elu": lambda x, alpha=1.0, inplace=False: _activation("elu", alpha)(x),
    "leaky_relu": lambda x, negative_slope=0.01, inplace=False: _activation(
        "leaky_relu", negative_slope
    )(x),
    **dict.fromkeys(("dropout", "dropout1d", "dropout2d"), _dropout),
    **dict.fromkeys(("to", "float", "type_as", "cpu"), lambda x, *_, **__: x),
}
