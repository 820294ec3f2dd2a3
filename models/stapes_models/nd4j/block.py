"""`lstmBlockCell`, which is TensorFlow's `LSTMBlockCell`. Gates are i, g, f, o."""

from typing import NamedTuple, TypedDict, Unpack

import numpy as np
from numpy.typing import ArrayLike

from stapes_models import cell, stack
from stapes_models.reference import cell_of
from stapes_models.tensors import Arguments, Tensor, reorder_gates


class Options(TypedDict):
    peephole: bool
    forget_bias: float
    cell_clip: float


class BlockOutputs(NamedTuple):
    """Each is [B, D]. The next step takes `c` and `y`."""

    i: Tensor
    c: Tensor
    f: Tensor
    o: Tensor
    z: Tensor  # the candidate
    h: Tensor  # tanh(c)
    y: Tensor


def lstm_block_cell(
    x: ArrayLike, cLast: ArrayLike, yLast: ArrayLike, W: ArrayLike,
    Wci: ArrayLike | None, Wcf: ArrayLike | None, Wco: ArrayLike | None, b: ArrayLike,
    **options: Unpack[Options],
) -> BlockOutputs:  # fmt: skip
    """One step of x [B, I]. The peephole vectors are read only with `peephole`."""
    given = Arguments("lstm_block_cell")
    frame = given.take("x", x, "B, I")
    c0, h0 = given.take("cLast", cLast, "B, D"), given.take("yLast", yLast, "B, D")
    layer = _read_weights(given, W, Wci, Wcf, Wco, b, **options)
    trace = cell.forward(cell_of(layer), (frame @ layer.input_weight + layer.bias)[None], h0, c0)
    i, f, z, o = np.split(trace.gates[0], 4, axis=-1)
    return BlockOutputs(i, trace.c[1], f, o, z, trace.activated_c[0], trace.h[1])


def lstm_block_to_stack(
    W: ArrayLike,
    Wci: ArrayLike | None, Wcf: ArrayLike | None, Wco: ArrayLike | None, b: ArrayLike,
    **options: Unpack[Options],
) -> stack.Lstmp:  # fmt: skip
    """The weights of `lstm_block_cell` as a layer that can be served."""
    return _read_weights(Arguments("lstm_block_to_stack"), W, Wci, Wcf, Wco, b, **options)


def _read_weights(
    given: Arguments, W: ArrayLike,
    Wci: ArrayLike | None, Wcf: ArrayLike | None, Wco: ArrayLike | None, b: ArrayLike,
    *, peephole: bool, forget_bias: float, cell_clip: float,
) -> stack.Lstmp:  # fmt: skip
    bias = reorder_gates(given.take("b", b, "4D"), "igfo")
    weight = reorder_gates(given.take("W", W, "I+D, 4D"), "igfo")
    peepholes = None
    if peephole:
        vectors = {"Wci": Wci, "Wcf": Wcf, "Wco": Wco}
        peepholes = np.stack([given.take(name, value, "D") for name, value in vectors.items()])
    inputs = given.sizes["I"]
    return stack.Lstmp(
        weight[:inputs],
        weight[inputs:],
        bias,
        peepholes=peepholes,
        cell_clip=max(cell_clip, 0.0),
        forget_bias=forget_bias,
    )
