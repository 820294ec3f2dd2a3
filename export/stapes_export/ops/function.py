"""Writes a fallback function and the node that calls it."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import FunctionProto, NodeProto, TensorProto, helper, numpy_helper

DOMAIN = "ai.stapes"
IR_VERSION = 10  # the first with function overloads
OPSETS = [helper.make_opsetid("", 18), helper.make_opsetid(DOMAIN, 1)]
END = 2**62  # a slice's end that no axis reaches


@dataclass(frozen=True)
class Op:
    node: NodeProto
    function: FunctionProto


def functions_of(ops: Iterable[Op]) -> list[FunctionProto]:
    """What a model with these nodes must carry. Like layers share one function."""
    return list({(op.function.name, op.function.overload): op.function for op in ops}.values())


class Body:
    """A list of standard nodes. Calling it adds one and gives the name of its result."""

    def __init__(self, prefix: str = "v") -> None:
        self.nodes: list[NodeProto] = []
        self._prefix = prefix

    def __call__(self, op_type: str, *inputs: str, **attributes: Any) -> str:
        return self.several(1, op_type, *inputs, **attributes)[0]

    def several(self, count: int, op_type: str, *inputs: str, **attributes: Any) -> list[str]:
        outputs = [f"{self._prefix}{len(self.nodes)}_{index}" for index in range(count)]
        self.nodes.append(helper.make_node(op_type, inputs, outputs, **attributes))
        return outputs

    def split(self, value: str, count: int, axis: int) -> list[str]:
        if count == 1:
            return [value]
        return self.several(count, "Split", value, axis=axis, num_outputs=count)

    def constant(self, value: Any, dtype: type) -> str:
        return self("Constant", value=numpy_helper.from_array(np.array(value, dtype)))

    def integers(self, *values: int) -> str:
        return self.constant(values, np.int64)

    def number(self, value: float, like: str) -> str:
        return self("CastLike", self.constant(value, np.float32), like)

    def clamp(self, value: str, low: float, high: float) -> str:
        return self("Clip", value, self.number(low, value), self.number(high, value))

    def valid_frames(self, x: str, span: str, frames: int | None = None) -> str:
        """Whether each frame of x lies in its row's span, as [batch, frames, 1]."""
        if frames is None:
            # Counted in int64: ONNX Runtime loses a cast of a shape that it can work out.
            count = self("Squeeze", self("Shape", x, start=1, end=2))
            times = self("Range", self.constant(0, np.int64), count, self.constant(1, np.int64))
            times = self("Cast", times, to=TensorProto.INT32)
        else:
            times = self.constant(range(frames), np.int32)
        first, last = self.split(span, 2, axis=1)
        inside = self("And", self("GreaterOrEqual", times, first), self("Less", times, last))
        return self("Unsqueeze", inside, self.integers(2))

    def finish(
        self,
        op_type: str,
        inputs: Mapping[str, str | None],
        outputs: Mapping[str, str],
        attributes: Mapping[str, Any],
    ) -> Op:
        """`inputs` maps the body's names to the graph's, and so does `outputs`.

        The attributes are for the fused kernel. The body has the same settings written in, since
        they change its structure, and so each distinct body is an overload of its own.
        """
        function = helper.make_function(
            DOMAIN, op_type, list(inputs), list(outputs), self.nodes, OPSETS[:1], sorted(attributes)
        )
        function.overload = hashlib.sha256(function.SerializeToString()).hexdigest()[:12]
        names: Sequence[str] = list(outputs.values())
        node = helper.make_node(
            op_type,
            [name or "" for name in inputs.values()],
            names,
            name=names[0],
            domain=DOMAIN,
            overload=function.overload,
            **attributes,
        )
        return Op(node, function)
