"""Attention of one chunk over learnt memories and a window of keys and values."""

import numpy as np

from stapes_export.ops.function import Body, Op


def attention(
    queries: str,
    window: str,
    span: str,
    offsets: str,
    scores: str,
    *,
    output: str,
    heads: int,
    chunk: int,
    history: int,
    memories: int,
) -> Op:
    """`window` is float16 [batch, history + chunk, 2 x width]. `span` counts from the chunk."""
    body = Body()
    padding = body.integers(0, memories, 0, 0, 0, 0)
    places = body("Pad", body("CastLike", "window", "queries"), padding)
    places = body("Reshape", places, body.integers(0, 0, 2 * heads, -1))
    table = body("Reshape", "offsets", body.integers(2 * heads, memories + history + chunk, -1))
    places = body("Transpose", places, perm=[0, 2, 1, 3])
    keys, values = body.split(body("Add", places, body("CastLike", table, "queries")), 2, axis=1)

    by_head = body("Reshape", "queries", body.integers(0, 0, heads, -1))
    by_head = body("Transpose", by_head, perm=[0, 2, 1, 3])
    products = body("MatMul", by_head, body("Transpose", keys, perm=[0, 1, 3, 2]))
    products = body("Add", products, body("CastLike", "scores", "queries"))
    moved = body("Add", "span", body.constant(memories + history, np.int32))
    is_memory = body.constant([[True]] * memories + [[False]] * (history + chunk), bool)
    valid = body("Or", body.valid_frames("", moved, memories + history + chunk), is_memory)
    valid = body("Reshape", valid, body.integers(0, 1, 1, -1))
    masked = body("Where", valid, products, body.number(float("-inf"), "queries"))
    mixed = body("Transpose", body("MatMul", body("Softmax", masked), values), perm=[0, 2, 1, 3])
    return body.finish(
        "Attention",
        {"queries": queries, "window": window, "span": span, "offsets": offsets, "scores": scores},
        {body("Reshape", mixed, body.integers(0, 0, -1)): output},
        {},
    )
