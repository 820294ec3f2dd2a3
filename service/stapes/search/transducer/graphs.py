"""Builds a graph around other graphs, with operators that are the same from opset 13 on."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

Values = Sequence[onnx.ValueInfoProto]

OLDEST_OPSET = 13


def value(name: str, kind: int, *shape: int | str) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, kind, shape)


class Nodes:
    """Calling it adds a node, and gives the name of its result."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._nodes: list[onnx.NodeProto] = []
        self._weights: list[onnx.TensorProto] = []

    def __call__(self, op_type: str, *inputs: str, **attributes: Any) -> str:
        return self.several(1, op_type, *inputs, **attributes)[0]

    def several(self, count: int, op_type: str, *inputs: str, **attributes: Any) -> list[str]:
        outputs = [f"{self._name}_{len(self._nodes)}_{index}" for index in range(count)]
        self._nodes.append(helper.make_node(op_type, inputs, outputs, **attributes))
        return outputs

    def constant(self, values: Any, dtype: type) -> str:
        return self("Constant", value=numpy_helper.from_array(np.array(values, dtype)))

    def integers(self, *values: int) -> str:
        return self.constant(values, np.int64)

    def reshape(self, x: str, *shape: int) -> str:
        return self("Reshape", x, self.integers(*shape))

    def columns(self, x: str, start: int, end: int) -> str:
        return self("Slice", x, self.integers(start), self.integers(end), self.integers(1))

    def include(self, model: onnx.ModelProto, *inputs: str) -> list[str]:
        """Adds a whole model's nodes, and gives the names of its outputs."""
        graph = onnx.compose.add_prefix_graph(model.graph, f"{self._name}_{len(self._nodes)}/")
        weights = {weight.name for weight in graph.initializer}
        ports = [port.name for port in graph.input if port.name not in weights]
        for name, port in zip(inputs, ports, strict=True):
            self._nodes.append(helper.make_node("Identity", [name], [port]))
        self._nodes += graph.node
        self._weights += graph.initializer
        return [port.name for port in graph.output]

    def graph(self, inputs: Values, outputs: Values) -> onnx.GraphProto:
        return helper.make_graph(self._nodes, self._name, inputs, outputs, self._weights)

    def model(self, inputs: Values, outputs: Values, *parts: onnx.ModelProto) -> onnx.ModelProto:
        """`parts` are the models that it includes. They must agree on their opsets."""
        opsets = {entry.domain: entry for part in parts for entry in part.opset_import}
        functions = {(f.name, f.overload): f for part in parts for f in part.functions}
        return helper.make_model(
            self.graph(inputs, outputs),
            ir_version=max(part.ir_version for part in parts),
            opset_imports=opsets.values(),
            functions=list(functions.values()),
        )
