"""`lstmCell` and `lstm`: peepholes, projection and both clips. Gates are i, f, g, o."""

from dataclasses import dataclass, replace
from typing import NamedTuple, TypedDict, Unpack

import numpy as np
from numpy.typing import ArrayLike

from stapes_models import cell, stack
from stapes_models.activations import Activate
from stapes_models.reference import cell_of
from stapes_models.tensors import Arguments, ShapeError, Tensor


class Options(TypedDict):
    peephole: bool
    projection: bool
    cell_clip: float
    proj_clip: float
    forget_bias: float


class State(NamedTuple):
    h: Tensor
    c: Tensor


def lstm_cell(
    x: ArrayLike, h0: ArrayLike, c0: ArrayLike,
    Wx: ArrayLike, Wh: ArrayLike, Wc: ArrayLike, Wp: ArrayLike, b: ArrayLike,
    **options: Unpack[Options],
) -> State:  # fmt: skip
    """One step: x [B, I], h0 [B, P] and c0 [B, D] give h [B, P] and c [B, D]."""
    given = Arguments("lstm_cell")
    frames = given.take("x", x, "B, I")[None]
    state = given.take("h0", h0, "B, P"), given.take("c0", c0, "B, D")
    h, c = _run(read_weights(given, Wx, Wh, Wc, Wp, b, **options), frames, *state)
    return State(h[0], c[0])


def lstm(
    x: ArrayLike, h0: ArrayLike, c0: ArrayLike,
    Wx: ArrayLike, Wh: ArrayLike, Wc: ArrayLike, Wp: ArrayLike, b: ArrayLike,
    **options: Unpack[Options],
) -> State:  # fmt: skip
    """`lstm_cell` over x [T, B, I]. Gives h [T, B, P] and the cell at every step, [T, B, D]."""
    given = Arguments("lstm")
    frames = given.take("x", x, "T, B, I")
    state = given.take("h0", h0, "B, P"), given.take("c0", c0, "B, D")
    return _run(read_weights(given, Wx, Wh, Wc, Wp, b, **options), frames, *state)


def lstm_to_stack(
    Wx: ArrayLike, Wh: ArrayLike, Wc: ArrayLike, Wp: ArrayLike, b: ArrayLike,
    **options: Unpack[Options],
) -> stack.Lstmp:  # fmt: skip
    """The weights of `lstm` or `lstm_cell` as a layer that can be served."""
    given = Arguments("lstm_to_stack")
    layer = read_weights(given, Wx, Wh, Wc, Wp, b, **options)
    if layer.projection_clip < 0:
        raise given.error("a negative proj_clip leaves h only two values; give 0 for no clip")
    return layer


def read_weights(
    given: Arguments,
    Wx: ArrayLike, Wh: ArrayLike, Wc: ArrayLike, Wp: ArrayLike, b: ArrayLike,
    *, peephole: bool, projection: bool, cell_clip: float, proj_clip: float, forget_bias: float,
) -> stack.Lstmp:  # fmt: skip
    """The layer keeps a negative `proj_clip`, which its caller must honour."""
    input_weight = given.take("Wx", Wx, "I, 4D")
    recurrent_weight = given.take("Wh", Wh, "P, 4D")
    peepholes = given.take("Wc", Wc, "3D").reshape(3, -1)
    projection_weight = given.take("Wp", Wp, "D, P")
    cells, outputs = projection_weight.shape
    if not projection and cells != outputs:
        raise ShapeError(
            f"{given.function}: without projection, h0 must be as wide as c0, {cells}, "
            f"not {outputs}"
        )
    return stack.Lstmp(
        input_weight,
        recurrent_weight,
        given.take("b", b, "4D"),
        projection_weight if projection else None,
        peepholes if peephole else None,
        cell_clip=max(cell_clip, 0.0),
        projection_clip=proj_clip if projection else 0.0,
        forget_bias=forget_bias,
    )


@dataclass(frozen=True)
class _NegativeClip(Activate):
    """What upstream's clip does when its limit, `alpha`, is below zero."""

    def __call__(self, x: Tensor, out: Tensor) -> Tensor:
        out[...] = np.where(x > self.alpha, self.alpha, -self.alpha)
        return out


def _run(layer: stack.Lstmp, x: Tensor, h0: Tensor, c0: Tensor) -> State:
    settings = cell_of(layer)
    if layer.projection_clip < 0:
        clip = _NegativeClip("negative_clip", layer.projection_clip)
        settings = replace(settings, projection_activation=clip)
    trace = cell.forward(settings, x @ layer.input_weight + layer.bias, h0, c0)
    return State(trace.h[1:], trace.c[1:])
