"""A small graph around the project's ops."""

from dataclasses import replace

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import TensorProto, helper, numpy_helper

from stapes_export import ops
from stapes_export.ops.function import Body
from stapes_models import stack


class Graph(Body):
    """Sequences are [batch, frames, width], as the ops take them."""

    def __init__(self, prefix: str = "v") -> None:
        super().__init__(prefix)
        self._inputs: list[onnx.ValueInfoProto] = []
        self._outputs: list[onnx.ValueInfoProto] = []
        self._weights: list[onnx.TensorProto] = []
        self._ops: list[ops.Op] = []

    def input(self, name: str, *shape: int | str, kind: int = TensorProto.FLOAT) -> str:
        self._inputs.append(helper.make_tensor_value_info(name, kind, shape))
        return name

    def output(self, name: str, value: str, *shape: int | str) -> None:
        self.nodes.append(helper.make_node("Identity", [value], [name]))
        self._outputs.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, shape))

    def weight(self, array: ArrayLike) -> str:
        name = f"{self._prefix}_weight{len(self._weights)}"
        self._weights.append(numpy_helper.from_array(np.asarray(array, np.float32), name))
        return name

    def names(self, count: int) -> list[str]:
        """For the outputs of the next op."""
        return [f"{self._prefix}{len(self.nodes)}_{index}" for index in range(count)]

    def add(self, op: ops.Op) -> list[str]:
        self._ops.append(op)
        self.nodes.append(op.node)
        return list(op.node.output)

    def size(self, value: str, axis: int) -> str:
        return self("Shape", value, start=axis, end=axis + 1)

    def with_axis(self, value: str, axis: int) -> str:
        return self("Unsqueeze", value, self.integers(axis))

    def without_axis(self, value: str, axis: int) -> str:
        return self("Squeeze", value, self.integers(axis))

    def zeros(self, rows: str, width: int) -> str:
        return self("ConstantOfShape", self("Concat", rows, self.integers(width), axis=0))

    def span(self, lengths: str, first: str | None = None) -> str:
        """From int64 [batch] to the span of an op."""
        first = first or self("Sub", lengths, lengths)
        columns = [self.with_axis(edge, 1) for edge in (first, self("Add", first, lengths))]
        return self("Cast", self("Concat", *columns, axis=1), to=TensorProto.INT32)

    def full_lengths(self, x: str) -> str:
        return self("Expand", self.size(x, 1), self.size(x, 0))

    def lstmp(self, layer: stack.Lstmp, x: str, h: str, c: str, span: str) -> list[str]:
        """Gives y and the last h and c."""
        required = map(self.weight, (layer.input_weight, layer.recurrent_weight, layer.bias))
        input_weight, recurrent_weight, bias = required
        projection, peepholes = (
            None if weight is None else self.weight(weight)
            for weight in (layer.projection, layer.peepholes)
        )
        op = ops.lstmp(
            x, h, c, span, input_weight, recurrent_weight, bias, projection, peepholes,
            outputs=self.names(3), cell=ops.Cell.of(layer),
        )  # fmt: skip
        return self.add(op)

    def step(self, layer: stack.Lstmp, x: str, h: str, c: str) -> tuple[str, str]:
        """One frame, x [batch, width]. Gives h and c, under libnd4j's negative clip too."""
        frames, limit = self.with_axis(x, 1), layer.projection_clip
        plain = replace(layer, projection_clip=max(limit, 0.0), reverse=False)
        _, h, c = self.lstmp(plain, frames, h, c, self.span(self.full_lengths(frames)))
        if limit < 0:
            below, above = self.constant(limit, np.float32), self.constant(-limit, np.float32)
            h = self("Where", self("Greater", h, below), below, above)
        return h, c

    def every_step(self, layer: stack.Lstmp, x: str, h: str, c: str, time_axis: int) -> list[str]:
        """Gives h and c at every step. The op returns only the last c, so it goes in a Scan."""
        inner = Graph("step")
        outputs, cells = len(layer.recurrent_weight), len(layer.bias) // 4
        state = inner.input("step_h", "B", outputs), inner.input("step_c", "B", cells)
        new_h, new_c = inner.step(
            layer, inner.input("step_x", "B", len(layer.input_weight)), *state
        )
        for role in ("carried", "listed"):
            inner.output(f"{role}_h", new_h, "B", outputs)
            inner.output(f"{role}_c", new_c, "B", cells)
        self._ops += inner._ops
        return self.several(
            4, "Scan", h, c, x, body=inner._graph("step"), num_scan_inputs=1,
            scan_input_axes=[time_axis], scan_output_axes=[time_axis] * 2,
        )[2:]  # fmt: skip

    def model(self, name: str) -> onnx.ModelProto:
        return helper.make_model(
            self._graph(name),
            ir_version=ops.IR_VERSION,
            opset_imports=ops.OPSETS,
            functions=ops.functions_of(self._ops),
            producer_name="stapes",
        )

    def _graph(self, name: str) -> onnx.GraphProto:
        return helper.make_graph(self.nodes, name, self._inputs, self._outputs, self._weights)
