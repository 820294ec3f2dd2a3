"""`lstmLayer` and its single step `lstmLayerCell`. Gates are i, f, g, o; Wp is the peepholes."""

from dataclasses import asdict
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from stapes_models import cell, stack
from stapes_models.nd4j.options import (
    BACKWARD,
    EXTRA_AXIS,
    INPUT_AXES,
    SUM,
    CellOptions,
    LayerOptions,
)
from stapes_models.nd4j.projected import State
from stapes_models.reference import cell_of
from stapes_models.tensors import Arguments, Tensor


class LayerOutputs(NamedTuple):
    """What was not asked for is None."""

    h: Tensor | None
    hL: Tensor | None
    cL: Tensor | None


def lstm_layer(
    x: ArrayLike,
    Wx: ArrayLike,
    Wr: ArrayLike,
    b: ArrayLike | None = None,
    seqLen: ArrayLike | None = None,
    hI: ArrayLike | None = None,
    cI: ArrayLike | None = None,
    Wp: ArrayLike | None = None,
    **options: Any,
) -> LayerOutputs:
    """A whole sequence, in one direction or both. `options` are the fields of `LayerOptions`."""
    given, settings = Arguments("lstm_layer"), LayerOptions(**options)
    axes = INPUT_AXES[settings.data_format]
    frames = np.einsum(f"{axes}->TBI", given.take("x", x, ", ".join(axes)))
    layers = read_weights(given, settings, Wx, Wr, b, Wp)
    steps, batch, _ = frames.shape
    lengths = np.full(batch, steps)
    if seqLen is not None:
        lengths = given.take_counts("seqLen", seqLen, "B", steps)
    h0 = _by_direction(given, settings, "hI", hI, "B, D")
    c0 = _by_direction(given, settings, "cI", cI, "B, D")

    h = np.zeros((len(layers), steps, *h0.shape[1:]), frames.dtype)
    last_h, last_c = np.zeros_like(h0), np.zeros_like(c0)  # a row of length 0 loses its state
    for length in np.unique(lengths[lengths > 0]):
        rows = np.flatnonzero(lengths == length)
        first = steps - length if settings.direction_mode == BACKWARD else 0
        for side, layer in enumerate(layers):
            times = np.arange(first, first + length)[:: -1 if layer.reverse else 1, None]
            gates = frames[times, rows] @ layer.input_weight + layer.bias
            trace = cell.forward(cell_of(layer), gates, h0[side, rows], c0[side, rows])
            h[side, times, rows] = trace.h[1:]
            last_h[side, rows], last_c[side, rows] = trace.h[-1], trace.c[-1]

    if settings.direction_mode == EXTRA_AXIS:
        merged = h.swapaxes(0, 1)
    else:
        merged = h.sum(0) if settings.direction_mode == SUM else np.concatenate(list(h), axis=-1)
        merged = np.einsum(f"TBI->{axes}", merged)
    if not settings.both_ways:
        last_h, last_c = last_h[0], last_c[0]
    return LayerOutputs(
        merged if settings.ret_full_seq else None,
        last_h if settings.ret_last_h else None,
        last_c if settings.ret_last_c else None,
    )


def lstm_layer_cell(
    x: ArrayLike,
    Wx: ArrayLike,
    Wr: ArrayLike,
    b: ArrayLike | None,
    hI: ArrayLike,
    cI: ArrayLike,
    Wp: ArrayLike | None = None,
    **options: Any,
) -> State:
    """One step of x [B, I] or [I]. `options` are the fields of `CellOptions`."""
    given, settings = Arguments("lstm_layer_cell"), LayerOptions(**asdict(CellOptions(**options)))
    batch = "" if np.ndim(x) == 1 else "B, "
    frame = given.take("x", x, f"{batch}I")
    (layer,) = read_weights(given, settings, Wx, Wr, b, Wp)
    h0, c0 = given.take("hI", hI, f"{batch}D"), given.take("cI", cI, f"{batch}D")
    gates = np.atleast_2d(frame) @ layer.input_weight + layer.bias
    trace = cell.forward(cell_of(layer), gates[None], np.atleast_2d(h0), np.atleast_2d(c0))
    return State(trace.h[1].reshape(h0.shape), trace.c[1].reshape(c0.shape))


def lstm_layer_to_stack(
    Wx: ArrayLike,
    Wr: ArrayLike,
    b: ArrayLike | None = None,
    Wp: ArrayLike | None = None,
    **options: Any,
) -> stack.Lstmp | stack.Bidirectional:
    """The weights of `lstm_layer` as a layer that can be served. Mode 4 is joined as mode 3."""
    settings = LayerOptions(**options)
    layers = read_weights(Arguments("lstm_layer_to_stack"), settings, Wx, Wr, b, Wp)
    if not settings.both_ways:
        return layers[0]
    forward, backward = layers
    return stack.Bidirectional(
        forward, backward, "sum" if settings.direction_mode == SUM else "concat"
    )


def read_weights(
    given: Arguments,
    settings: LayerOptions,
    Wx: ArrayLike,
    Wr: ArrayLike,
    b: ArrayLike | None,
    Wp: ArrayLike | None,
) -> list[stack.Lstmp]:
    """A layer for each direction."""
    input_weights = _by_direction(given, settings, "Wx", Wx, "I, 4D", required=True)
    recurrent_weights = _by_direction(given, settings, "Wr", Wr, "D, 4D", required=True)
    biases = _by_direction(given, settings, "b", b, "4D")
    peepholes = _by_direction(given, settings, "Wp", Wp, "3D")
    return [
        stack.Lstmp(
            input_weights[side],
            recurrent_weights[side],
            biases[side],
            peepholes=None if Wp is None else peepholes[side].reshape(3, -1),
            cell_clip=settings.cell_clip,
            gate_activation=settings.activation("gate"),
            candidate_activation=settings.activation("cell"),
            cell_activation=settings.activation("out"),
            reverse=side == 1 or settings.direction_mode == BACKWARD,
        )
        for side in range(len(input_weights))
    ]


def _by_direction(
    given: Arguments,
    settings: LayerOptions,
    name: str,
    value: ArrayLike | None,
    shape: str,
    required: bool = False,
) -> Tensor:
    take = given.take if required else given.take_or_zeros
    return (
        take(name, value, f"2, {shape}") if settings.both_ways else take(name, value, shape)[None]
    )
