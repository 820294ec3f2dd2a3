"""A model's input or output layout, written with a letter for each axis."""

import re

from stapes.errors import ModelError


def axis_order(axes: str, what: str) -> list[int]:
    """The transposition that takes [batch, frames, width, 1, ...] to `axes`, such as B1FT."""
    if not re.fullmatch("[BTF1]*", axes) or any(axes.count(letter) != 1 for letter in "BTF"):
        raise ModelError(
            f"{what} must have one each of B (batch), T (frames) and F (a frame's values), "
            f"and 1 for any axis of size one; it is {axes!r}"
        )
    spare = iter(range(3, len(axes)))
    return [next(spare) if letter == "1" else "BTF".index(letter) for letter in axes]
