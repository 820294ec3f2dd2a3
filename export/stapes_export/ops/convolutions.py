"""The ops that look across frames.

Both zero x outside its span, put `history` in front of it, and run without padding in time over
what is joined. The new history is the end of that, as long as the old one.
"""

from collections.abc import Sequence

from stapes_export.ops.activations import activate, activation_attributes
from stapes_export.ops.function import END, Body, Op
from stapes_models.stack import IDENTITY, Activation


def join(body: Body, has_history: bool) -> tuple[str, list[str]]:
    """The joined frames, and the new history if there is one."""
    masked = body("Where", body.valid_frames("x", "span"), "x", body.number(0, "x"))
    if not has_history:
        return masked, []
    joined = body("Concat", "history", masked, axis=1)
    frames = body("Shape", "x", start=1, end=2)
    return joined, [body("Slice", joined, frames, body.integers(END), body.integers(1))]


def row_conv(
    x: str,
    history: str | None,
    span: str,
    weight: str,
    *,
    outputs: Sequence[str | None],
    taps: int,
) -> Op:
    """With taps - 1 frames of history, y has as many frames as x and is late by taps - 1."""
    body = Body()
    joined, kept = join(body, bool(history))
    y = ""
    for tap, row in enumerate(body.split(body("CastLike", "weight", "x"), taps, axis=0)):
        end = body.integers(tap - (taps - 1) or END)
        term = body("Mul", body("Slice", joined, body.integers(tap), end, body.integers(1)), row)
        y = body("Add", y, term) if y else term
    return body.finish(
        "RowConv",
        {"x": x, "history": history, "span": span, "weight": weight},
        dict(zip([y, *kept], filter(None, outputs), strict=True)),
        {},
    )


def conv2d(
    x: str,
    history: str | None,
    span: str,
    weight: str,
    bias: str,
    *,
    outputs: Sequence[str | None],
    shape: Sequence[int],
    stride: tuple[int, int] = (1, 1),
    frequency_padding: tuple[int, int] = (0, 0),
    activation: Activation = IDENTITY,
) -> Op:
    """`shape` is the weight's. A frame of x or y is channels x bins, channel-major."""
    body = Body()
    joined, kept = join(body, bool(history))
    below, above = frequency_padding
    image = body("Reshape", joined, body.integers(0, 0, shape[1], -1))
    image = body(
        "Conv",
        body("Transpose", image, perm=[0, 2, 1, 3]),
        body("CastLike", "weight", "x"),
        body("CastLike", "bias", "x"),
        strides=list(stride),
        pads=[0, below, 0, above],
    )
    image = body("Transpose", activate(body, image, activation), perm=[0, 2, 1, 3])
    y = body("Reshape", image, body.integers(0, 0, -1))
    return body.finish(
        "Conv2d",
        {"x": x, "history": history, "span": span, "weight": weight, "bias": bias},
        dict(zip([y, *kept], filter(None, outputs), strict=True)),
        {
            "time_stride": stride[0],
            "frequency_stride": stride[1],
            "bins_below": below,
            "bins_above": above,
            **activation_attributes("activation", activation),
        },
    )
