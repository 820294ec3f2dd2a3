"""A network as plain data: a list of layers with NumPy weights.

Training and the importers make stacks; export and the NumPy reference read them. Values flow as
[batch, frames, width], and vectors are rows, so a matrix is [inputs, outputs].
"""

from dataclasses import dataclass
from typing import Any, TypeAlias

from numpy.typing import NDArray

Weights: TypeAlias = NDArray[Any]


@dataclass(frozen=True)
class Conv2d:
    """A convolution over (time, frequency). A frame's width is channels x bins, channel-major."""

    weight: Weights  # [out channels, in channels, time, frequency]
    bias: Weights
    stride: tuple[int, int] = (1, 1)
    time_padding: tuple[int, int] = (0, 0)  # zero frames before and after the sequence
    frequency_padding: tuple[int, int] = (0, 0)


@dataclass(frozen=True)
class Linear:
    weight: Weights  # [inputs, outputs]
    bias: Weights | None = None


@dataclass(frozen=True)
class Activation:
    name: str


@dataclass(frozen=True)
class LayerNorm:
    scale: Weights
    bias: Weights
    epsilon: float = 1e-5


@dataclass(frozen=True)
class RowConv:
    weight: Weights  # [lookahead + 1, width]; row 0 weighs the current frame


@dataclass(frozen=True)
class Lstmp:
    """Gates are in the order input, forget, candidate, output."""

    input_weight: Weights  # [inputs, 4 x cells]
    recurrent_weight: Weights  # [outputs, 4 x cells]
    bias: Weights  # [4 x cells]
    projection: Weights | None = None  # [cells, outputs]
    peepholes: Weights | None = None  # [3, cells]: input, forget, output
    cell_clip: float = 0.0
    projection_clip: float = 0.0
    forget_bias: float = 0.0


@dataclass(frozen=True)
class Residual:
    """x + body(x)"""

    body: "list[Layer]"


@dataclass(frozen=True)
class LogSoftmax:
    pass


Layer: TypeAlias = (
    Conv2d | Linear | Activation | LayerNorm | RowConv | Lstmp | Residual | LogSoftmax
)
