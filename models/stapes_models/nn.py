"""Trainable PyTorch layers. Like `torch.nn.LSTM`, they take [frames, batch, width] by default."""

from dataclasses import replace
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor, nn

from stapes_models import cell, row_conv, stack
from stapes_models.products import EXACT, Products

__all__ = ["LSTMP", "RowConv"]

State = tuple[Tensor, Tensor]

_HAS_TRITON = find_spec("triton") is not None


class LSTMP(nn.Module):
    """A projected LSTM. Returns the outputs and the last (h, c); a clip of zero is off.

    A `gradient_limit` caps the gradient that each frame hands back through h, as a multiple of
    the root mean square of the outputs' gradients. Zero gives exact gradients.
    """

    def __init__(
        self,
        inputs: int,
        cells: int,
        outputs: int,
        *,
        peepholes: bool = False,
        cell_clip: float = 0.0,
        projection_clip: float = 0.0,
        forget_bias: float = 0.0,
        batch_first: bool = False,
        gradient_limit: float = 0.0,
    ) -> None:
        super().__init__()
        self.input_weight = _uniform(inputs, 4 * cells)
        self.recurrent_weight = _uniform(outputs, 4 * cells)
        self.bias = nn.Parameter(torch.zeros(4 * cells))
        self.projection = _uniform(cells, outputs)
        self.peepholes = nn.Parameter(torch.zeros(3, cells)) if peepholes else None
        self.cell_clip = cell_clip
        self.projection_clip = projection_clip
        self.forget_bias = forget_bias
        self.gradient_limit = gradient_limit
        self.batch_first = batch_first

    def forward(
        self, x: Tensor, state: State | None = None, *, products: Products = EXACT
    ) -> tuple[Tensor, State]:
        if self.batch_first:
            x = x.transpose(0, 1)
        cells, outputs = self.projection.shape
        h0, c0 = state or (x.new_zeros(x.shape[1], outputs), x.new_zeros(x.shape[1], cells))
        is_plain = self.peepholes is None and not self.projection_clip and x.dtype == torch.float32
        if x.is_cuda and _HAS_TRITON and is_plain and x.numel():
            y, last = self._on_gpu(x, h0, c0)
            return (y.transpose(0, 1) if self.batch_first else y), last
        settings = cell.Cell(
            None,
            cell_clip=self.cell_clip,
            projection_clip=self.projection_clip,
            forget_bias=self.forget_bias,
            products=products,
            gradient_limit=self.gradient_limit,
        )
        weights = self.recurrent_weight, self.projection, self.peepholes
        h, c = _Lstmp.apply(settings, x, self.input_weight, self.bias, h0, c0, *weights)  # type: ignore[no-untyped-call]
        return (h[1:].transpose(0, 1) if self.batch_first else h[1:]), (h[-1], c)

    def _on_gpu(self, x: Tensor, h0: Tensor, c0: Tensor) -> tuple[Tensor, State]:
        from stapes_models.cuda_cell import Recurrence

        cells, bias = len(self.projection), self.bias.clone()
        bias[cells : 2 * cells] += self.forget_bias
        gates = nn.functional.linear(x, self.input_weight.T, bias)
        recurrent = h0 @ self.recurrent_weight, self.projection @ self.recurrent_weight
        hidden, c = Recurrence.apply(self.cell_clip, self.gradient_limit, gates, *recurrent, c0)  # type: ignore[no-untyped-call]
        y = hidden @ self.projection
        return y, (y[-1], c)

    def to_layer(self) -> stack.Lstmp:
        return stack.Lstmp(
            **{name: weights_of(weight) for name, weight in self.named_parameters()},
            cell_clip=self.cell_clip,
            projection_clip=self.projection_clip,
            forget_bias=self.forget_bias,
        )


class RowConv(nn.Module):
    """Each channel's weighted sum of the current frame and `lookahead` later ones."""

    def __init__(self, width: int, lookahead: int, *, batch_first: bool = False) -> None:
        super().__init__()
        # Channels start out looking different distances ahead, so that all of it is used.
        weight = torch.randn(lookahead + 1, width) * 0.1
        weight[torch.arange(width) % (lookahead + 1), torch.arange(width)] += 1
        self.weight = nn.Parameter(weight)
        self.batch_first = batch_first

    def forward(self, x: Tensor) -> Tensor:
        time_axis = int(self.batch_first)
        y: Tensor = _RowConv.apply(x.transpose(0, time_axis), self.weight)  # type: ignore[no-untyped-call]
        return y.transpose(0, time_axis)

    def to_layer(self) -> stack.RowConv:
        return stack.RowConv(weights_of(self.weight))


def apply_linear(module: nn.Linear, x: Tensor, products: Products) -> Tensor:
    """`module(x)`, with these products."""
    if x.is_cuda:
        return nn.functional.linear(x, module.weight, module.bias)
    y: Tensor = _Linear.apply(products, x.flatten(0, -2), module.weight, module.bias)  # type: ignore[no-untyped-call]
    return y.unflatten(0, x.shape[:-1])  # type: ignore[no-any-return]


def weights_of(parameter: Tensor) -> Any:
    return parameter.detach().cpu().numpy().copy()


def _uniform(inputs: int, outputs: int) -> nn.Parameter:
    return nn.Parameter((2 * torch.rand(inputs, outputs) - 1) * inputs**-0.5)


class _Lstmp(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, settings: cell.Cell, *tensors: Any) -> State:
        x, input_weight, bias, h0, c0, recurrent, projection, peepholes = tensors
        ctx.cell = replace(
            settings, recurrent_weight=recurrent, projection=projection, peepholes=peepholes
        )
        rows = x.flatten(0, 1)
        gates = settings.products.matrix(input_weight).apply(rows, bias).unflatten(0, x.shape[:2])
        trace = cell.forward(ctx.cell, gates, h0, c0)
        ctx.save_for_backward(rows, input_weight, *trace)
        return trace.h, trace.c[-1].clone()

    @staticmethod
    def backward(ctx: Any, *incoming: Tensor) -> tuple[Tensor | None, ...]:
        d_h, d_last_c = incoming
        rows, input_weight, *trace = ctx.saved_tensors
        d = cell.backward(ctx.cell, cell.Trace(*trace), d_h[1:], d_last_c)
        d_gates, products = d.gates.flatten(0, 1), ctx.cell.products
        d_x = products.transposed(input_weight).apply(d_gates).unflatten(0, d.gates.shape[:2])
        d_inputs = d_x, products.weight_gradient(rows, d_gates), d_gates.sum(0), d.h0 + d_h[0], d.c0
        return None, *d_inputs, d.recurrent_weight, d.projection, d.peepholes


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, products: Products, rows: Tensor, weight: Tensor, bias: Tensor) -> Any:
        ctx.products = products
        ctx.save_for_backward(rows, weight)
        return products.transposed(weight).apply(rows, bias)

    @staticmethod
    def backward(ctx: Any, *incoming: Tensor) -> tuple[Tensor | None, ...]:
        (d_y,), (rows, weight), products = incoming, ctx.saved_tensors, ctx.products
        d_weight = products.weight_gradient(rows, d_y).T
        return None, products.matrix(weight).apply(d_y), d_weight, d_y.sum(0)


class _RowConv(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Any:
        ctx.save_for_backward(x, weight)
        return row_conv.forward(x, weight)

    @staticmethod
    def backward(ctx: Any, *incoming: Tensor) -> tuple[Tensor, Tensor]:
        (d_y,), (x, weight) = incoming, ctx.saved_tensors
        return row_conv.input_gradient(d_y, weight), row_conv.weight_gradient(d_y, x, weight)
