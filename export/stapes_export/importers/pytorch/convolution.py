"""PyTorch's convolutions as layers of a stack."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from stapes_export.importers.pytorch.traced import PADDING, Traced, UnsupportedError, array
from stapes_export.shapes import output_width
from stapes_models import stack

Pair = tuple[int, int]


def convolution(
    x: Traced,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Traced:
    """Takes the arguments of `conv1d` or `conv2d`. Time may be either axis of an image."""
    rank, channels = weight.dim() - 2, weight.shape[1] * groups

    def pair(value: Any, absent: int) -> list[int]:
        return [*np.broadcast_to(value, rank).tolist(), absent][:2]

    kernel = _dilated(array(weight).reshape(*weight.shape[:3], -1), pair(dilation, 1))
    if padding == "same":
        pads = [((size - 1) // 2, size // 2) for size in kernel.shape[2:]]
    else:
        pads = [(size, size) for size in pair(0 if padding == "valid" else padding, 0)]
    image = x.places.reshape(channels, x.places.shape[-rank], -1)
    image = torch.nn.functional.pad(image, (*pads[1], *pads[0]), value=PADDING)
    is_time_first, time_padding, frequency_padding = _layout(x, image)
    steps = pair(stride, 1)
    if not is_time_first:
        kernel, steps = kernel.swapaxes(2, 3), steps[::-1]

    biases = np.zeros(len(kernel), np.float32) if bias is None else array(bias)
    layers: list[stack.Layer]
    looks_only_ahead = time_padding == (0, kernel.shape[2] - 1) and steps[0] == 1
    if rank == 1 and is_time_first and groups == x.width == len(kernel) and looks_only_ahead:
        layers = [stack.RowConv(kernel[:, 0, :, 0].T)]
        layers += [] if bias is None else [stack.Affine(np.ones_like(biases), biases)]
    else:
        strides = steps[0], steps[1]
        dense = _dense(kernel, groups)
        layers = [stack.Conv2d(dense, biases, strides, time_padding, frequency_padding)]

    width = output_width(layers, x.width)
    frames = (x.frames + sum(time_padding) - kernel.shape[2]) // steps[0] + 1
    places = torch.arange(frames * width).reshape(frames, len(kernel), -1)
    places = places.permute(1, 0, 2) if is_time_first else places.permute(1, 2, 0)
    places = places.reshape(*x.places.shape[: -rank - 1], *places.shape[: rank + 1])
    return Traced((*x.layers, *layers), places.contiguous(), frames, width)


def _layout(x: Traced, image: Tensor) -> tuple[bool, Pair, Pair]:
    """Whether time is the first axis of the image, and the padding in time and in frequency."""
    if x.width % len(image) == 0:
        whole = torch.arange(x.frames * x.width).reshape(x.frames, len(image), -1).transpose(0, 1)
        for is_time_first, candidate in ((True, image), (False, image.transpose(1, 2))):
            before, below = (candidate[0] != PADDING).nonzero()[0].tolist()
            after = candidate.shape[1] - before - whole.shape[1]
            above = candidate.shape[2] - below - whole.shape[2]
            if min(after, above) >= 0 and candidate.equal(
                torch.nn.functional.pad(whole, (below, above, before, after), value=PADDING)
            ):
                return is_time_first, (before, after), (below, above)
    raise UnsupportedError("a convolution whose input is not channels by frames by bins")


def _dilated(kernel: stack.Weights, dilation: list[int]) -> stack.Weights:
    sizes = [(size - 1) * gap + 1 for size, gap in zip(kernel.shape[2:], dilation, strict=True)]
    spread = np.zeros((*kernel.shape[:2], *sizes), np.float32)
    spread[..., :: dilation[0], :: dilation[1]] = kernel
    return spread


def _dense(kernel: stack.Weights, groups: int) -> stack.Weights:
    blocks = kernel.reshape(groups, -1, *kernel.shape[1:])
    dense: stack.Weights = np.einsum("goitf,gh->gohitf", blocks, np.eye(groups, dtype=np.float32))
    return dense.reshape(len(kernel), -1, *kernel.shape[2:])
