"""Paddle's `lstmp` and `RowConv` on NumPy arrays, with its arguments and weight layouts.

Input is ragged: sequence n owns the rows from `offsets[n]` up to `offsets[n + 1]`.
"""

from stapes_models.paddle.lookahead import row_conv, row_conv_grad
from stapes_models.paddle.projected import lstmp, lstmp_grad, lstmp_to_stack

__all__ = ["lstmp", "lstmp_grad", "lstmp_to_stack", "row_conv", "row_conv_grad"]
