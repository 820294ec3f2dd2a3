"""Lookahead row convolution and its gradients, on NumPy arrays or PyTorch tensors.

Time is the first axis and channels the last. Terms past the end of the sequence are dropped.
"""

from stapes_models.arrays import Array, namespace


def forward(x: Array, weight: Array) -> Array:
    y = x * weight[0]
    for ahead in range(1, min(len(weight), len(x))):
        y[:-ahead] += x[ahead:] * weight[ahead]
    return y


def input_gradient(d_y: Array, weight: Array) -> Array:
    d_x = d_y * weight[0]
    for ahead in range(1, min(len(weight), len(d_y))):
        d_x[ahead:] += d_y[:-ahead] * weight[ahead]
    return d_x


def weight_gradient(d_y: Array, x: Array, weight: Array) -> Array:
    d_weight = namespace(x).zeros_like(weight)
    for ahead in range(min(len(weight), len(x))):
        d_weight[ahead] = (d_y[: len(x) - ahead] * x[ahead:]).reshape(-1, x.shape[-1]).sum(0)
    return d_weight
