"""The LSTMP recurrence on a GPU, in one product and one Triton kernel a frame, each way.

A frame's work is too small to fill a GPU, so the number of launches sets the speed. The caller
therefore folds the projection into the recurrent weights, and projects all frames at the end.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor


class Recurrence(torch.autograd.Function):
    """From `gates` [frames, batch, 4 x cells] to the unprojected outputs and the last c.

    `first` is the initial output's share of the first gates, and `weight` is [cells, 4 x cells].
    """

    @staticmethod
    def forward(ctx: Any, clip: float, gradient_limit: float, *tensors: Tensor) -> Any:
        gates, first, weight, c0 = tensors
        frames, (batch, cells) = len(gates), c0.shape
        z = gates.clone(memory_format=torch.contiguous_format)
        z[0] += first
        c = z.new_empty(frames + 1, batch, cells, dtype=torch.float32)
        c[0] = c0
        hidden = z.new_empty(frames, batch, cells)
        ctx.constants = cells, triton.next_power_of_2(cells), clip or 1e30
        for t in range(frames):
            if t:
                z[t].addmm_(hidden[t - 1], weight)
            _forward[(batch,)](z[t], c[t], c[t + 1], hidden[t], *ctx.constants)
        ctx.gradient_limit = gradient_limit
        ctx.save_for_backward(z, c, hidden, weight)
        return hidden, c[-1].clone()

    @staticmethod
    def backward(ctx: Any, *incoming: Tensor) -> tuple[Tensor | None, ...]:
        z, c, hidden, weight = ctx.saved_tensors
        d_hidden, d_c = incoming[0].contiguous(), torch.empty_like(c[0]).copy_(incoming[1])
        d_z, carried = torch.empty_like(z), torch.zeros_like(hidden[0])
        usual = torch.linalg.vector_norm(d_hidden, dim=-1, dtype=torch.float32).square().mean()
        limit = usual.sqrt() * ctx.gradient_limit if ctx.gradient_limit else usual.fill_(1e30)
        for t in reversed(range(len(z))):
            _backward[(len(d_c),)](
                z[t], c[t], c[t + 1], d_hidden[t], carried, limit, d_c, d_z[t], *ctx.constants
            )
            if t:
                torch.mm(d_z[t], weight.T, out=carried)
        d_weight = hidden[:-1].flatten(0, 1).T @ d_z[1:].flatten(0, 1)
        return None, None, d_z, d_z[0].clone(), d_weight, d_c


@triton.jit
def _tanh(x: tl.tensor) -> tl.tensor:
    return 2 * tl.sigmoid(2 * x) - 1


@triton.jit
def _load(pointers: tl.tensor, inside: tl.tensor) -> tl.tensor:
    return tl.load(pointers, inside, other=0.0).to(tl.float32)


@triton.jit
def _gates(z: tl.tensor, inside: tl.tensor, cells: tl.constexpr) -> tl.tensor:
    i, f = tl.sigmoid(_load(z, inside)), tl.sigmoid(_load(z + cells, inside))
    return i, f, _tanh(_load(z + 2 * cells, inside)), tl.sigmoid(_load(z + 3 * cells, inside))


@triton.jit
def _forward(
    z: tl.tensor,
    previous_c: tl.tensor,
    next_c: tl.tensor,
    hidden: tl.tensor,
    cells: tl.constexpr,
    block: tl.constexpr,
    clip: tl.constexpr,
) -> None:
    row, cell = tl.program_id(0) * cells, tl.arange(0, block)
    at, inside = row + cell, cell < cells
    i, f, g, o = _gates(z + 4 * row + cell, inside, cells)
    c = tl.minimum(tl.maximum(f * _load(previous_c + at, inside) + i * g, -clip), clip)
    tl.store(next_c + at, c, inside)
    tl.store(hidden + at, o * _tanh(c), inside)


@triton.jit
def _backward(
    z: tl.tensor,
    previous_c: tl.tensor,
    next_c: tl.tensor,
    d_hidden: tl.tensor,
    carried: tl.tensor,
    limit: tl.tensor,
    carried_c: tl.tensor,
    d_z: tl.tensor,
    cells: tl.constexpr,
    block: tl.constexpr,
    clip: tl.constexpr,
) -> None:
    row, cell = tl.program_id(0) * cells, tl.arange(0, block)
    at, inside = row + cell, cell < cells
    i, f, g, o = _gates(z + 4 * row + cell, inside, cells)
    c = _load(next_c + at, inside)
    activated, d_m = _tanh(c), _load(carried + at, inside)
    length = tl.sqrt(tl.sum(d_m * d_m))
    d_m = d_m * tl.minimum(tl.load(limit) / (length + 1e-30), 1.0) + _load(d_hidden + at, inside)
    d_c = _load(carried_c + at, inside) + d_m * o * (1 - activated * activated)
    d_c = tl.where(tl.abs(c) < clip, d_c, 0.0)
    d_gate = d_z + 4 * row + cell
    tl.store(d_gate, d_c * g * i * (1 - i), inside)
    tl.store(d_gate + cells, d_c * _load(previous_c + at, inside) * f * (1 - f), inside)
    tl.store(d_gate + 2 * cells, d_c * i * (1 - g * g), inside)
    tl.store(d_gate + 3 * cells, d_m * activated * o * (1 - o), inside)
    tl.store(carried_c + at, d_c * f, inside)
