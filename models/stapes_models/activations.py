"""Activation functions, on NumPy arrays or PyTorch tensors."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from stapes_models.arrays import Array, namespace


def _softplus(x: Array) -> Array:
    xp = namespace(x)
    return xp.logaddexp(x, xp.zeros_like(x))


def _sigmoid(x: Array) -> Array:
    return 0.5 + 0.5 * namespace(x).tanh(0.5 * x)


def _elu(x: Array, alpha: float) -> Array:
    return x.clip(min=0) + alpha * namespace(x).expm1(x.clip(max=0))


def _gelu(x: Array) -> Array:
    erf = np.vectorize(math.erf, [x.dtype]) if namespace(x) is np else namespace(x).erf
    return 0.5 * x * (1 + erf(x * math.sqrt(0.5)))


# Each takes x, alpha and beta.
FORMULAS: dict[str, Callable[[Array, float, float], Array]] = {
    "identity": lambda x, a, b: x,
    "tanh": lambda x, a, b: namespace(x).tanh(x),
    "relu": lambda x, a, b: x.clip(min=0),
    "sigmoid": lambda x, a, b: _sigmoid(x),
    "affine": lambda x, a, b: a * x + b,
    "leaky_relu": lambda x, a, b: x.clip(min=0) + a * x.clip(max=0),
    "thresholded_relu": lambda x, a, b: x * (x > a),
    "scaled_tanh": lambda x, a, b: a * namespace(x).tanh(b * x),
    "hard_sigmoid": lambda x, a, b: (0.2 * x + 0.5).clip(0, 1),
    "elu": lambda x, a, b: _elu(x, a),
    "softsign": lambda x, a, b: x / (1 + abs(x)),
    "softplus": lambda x, a, b: _softplus(x),
    "swish": lambda x, a, b: x * _sigmoid(x - b),
    "swoosh": lambda x, a, b: _softplus(x - a) - 0.08 * x - b,
    "gelu": lambda x, a, b: _gelu(x),
    "gelu_tanh": lambda x, a, b: x * _sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x**3)),
    "clamp": lambda x, a, b: x.clip(a, b),
}

# The slope as a function of the output, which is all that a forward pass keeps.
SLOPES: dict[str, Callable[[Array], Array]] = {
    "tanh": lambda y: 1 - y * y,
    "sigmoid": lambda y: y * (1 - y),
    "relu": lambda y: y > 0,
}


@dataclass(frozen=True)
class Activate:
    """One of `FORMULAS`. Results go to `out`, which may be the input."""

    name: str
    alpha: float = 0.0
    beta: float = 0.0

    def __call__(self, x: Array, out: Array) -> Array:
        xp = namespace(x)
        if xp is not np and self.name == "sigmoid":
            return xp.sigmoid(x, out=out)
        if xp is not np and self.name == "tanh" and x.is_cpu:
            # On the CPU, PyTorch's sigmoid is three times as fast as its tanh.
            doubled = (x + x).sigmoid_()
            return xp.sub(doubled + doubled, 1, out=out)
        y = FORMULAS[self.name](x, self.alpha, self.beta)
        if y is not out:
            out[...] = y
        return out

    def backward(self, d_y: Array, y: Array, out: Array) -> Array:
        xp = namespace(y)
        if self.name == "identity":
            if d_y is not out:
                out[...] = d_y
            return out
        if xp is not np and self.name in ("sigmoid", "tanh"):
            fused = (
                xp.ops.aten.tanh_backward if self.name == "tanh" else xp.ops.aten.sigmoid_backward
            )
            return fused.grad_input(d_y, y, grad_input=out)
        return xp.multiply(d_y, SLOPES[self.name](y), out=out)


IDENTITY, SIGMOID, TANH = Activate("identity"), Activate("sigmoid"), Activate("tanh")
