"""`RowConv` and its gradients. As upstream, results are added to what a buffer holds."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from stapes_models import row_conv as shared
from stapes_models.paddle.ragged import batches, take_offsets
from stapes_models.tensors import Arguments, Tensor


class RowConvGradients(NamedTuple):
    dx: Tensor | None
    dW: Tensor | None


def row_conv(x: ArrayLike, offsets: ArrayLike, W: ArrayLike, y: Tensor | None = None) -> Tensor:
    """Adds the convolution of x [total, D] with W [K, D] to `y`, or to zeros, and returns it."""
    given = Arguments("row_conv")
    frames, bounds, weight = _read(given, x, offsets, W)
    y = _buffer(given, "y", y, "total, D")
    for _, rows in batches(bounds):
        y[rows] += shared.forward(frames[rows], weight)
    return y


def row_conv_grad(
    x: ArrayLike,
    offsets: ArrayLike,
    W: ArrayLike,
    dy: ArrayLike,
    dx: Tensor | bool = True,
    dW: Tensor | bool = True,
) -> RowConvGradients:
    """Each of `dx` and `dW` is a buffer to add to, True for a new one, or False to leave it out."""
    given = Arguments("row_conv_grad")
    frames, bounds, weight = _read(given, x, offsets, W)
    d_y = given.take("dy", dy, "total, D")
    d_x, d_weight = (
        None if value is False else _buffer(given, name, None if value is True else value, shape)
        for name, value, shape in (("dx", dx, "total, D"), ("dW", dW, "K, D"))
    )
    for _, rows in batches(bounds):
        if d_x is not None:
            d_x[rows] += shared.input_gradient(d_y[rows], weight)
        if d_weight is not None:
            d_weight += shared.weight_gradient(d_y[rows], frames[rows], weight)
    return RowConvGradients(d_x, d_weight)


def _read(
    given: Arguments, x: ArrayLike, offsets: ArrayLike, W: ArrayLike
) -> tuple[Tensor, Tensor, Tensor]:
    frames = given.take("x", x, "total, D")
    weight = given.take("W", W, "K, D")
    if not len(weight):
        raise given.error("W must have at least one row, for the current frame")
    return frames, take_offsets(given, offsets), weight


def _buffer(given: Arguments, name: str, buffer: Tensor | None, shape: str) -> Tensor:
    checked = given.take_or_zeros(name, buffer, shape)
    if buffer is None:
        return checked
    if not isinstance(buffer, np.ndarray) or buffer.dtype.kind != "f":
        raise given.error(f"{name} is added to in place, so it must be a NumPy array of floats")
    return buffer
