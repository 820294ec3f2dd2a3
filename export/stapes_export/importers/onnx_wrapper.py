"""Gives a foreign ONNX graph the inputs and outputs that every bundle has."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from stapes.bundle import Manifest, State
from stapes_export.graph.step import signature

_PREFIX = "stapes_"
_RESERVED = ("features", "lengths", "output")


@dataclass(frozen=True)
class Port:
    """A tensor of frames in the foreign graph."""

    name: str
    dtype: np.dtype[Any]
    order: list[int] | None  # see axis_order; None for [batch, frames x width]
    padding: int = 0  # axes of size 1 after such a flat one


@dataclass(frozen=True)
class Pair:
    input: str
    output: str
    batch_axis: int
    state: State


@dataclass(frozen=True)
class Wiring:
    input: Port
    output: Port
    lengths: Port | None
    pairs: Sequence[Pair]
    constants: Mapping[str, NDArray[Any]]
    gives_probabilities: bool
    repeated: Collection[str] = ()  # constants of shape [1] that the graph takes once a stream


def wrap(model: onnx.ModelProto, wiring: Wiring, manifest: Manifest, is_ctc: bool) -> None:
    """Changes the model in place, with operators that every opset from 6 on has."""
    graph = model.graph
    _rename_reserved(graph)
    nodes: list[onnx.NodeProto] = []

    def op(kind: str, *inputs: str, to_name: str | None = None, **attributes: Any) -> str:
        output = to_name or f"{_PREFIX}{kind.lower()}_{len(nodes)}"
        nodes.append(helper.make_node(kind, inputs, [output], **attributes))
        return output

    def constant(value: NDArray[Any], name: str | None = None) -> str:
        return op("Constant", to_name=name, value=numpy_helper.from_array(value))

    def reshape(x: str, *shape: int) -> str:
        return op("Reshape", x, constant(np.array(shape, np.int64)))

    def feed(x: str, port: Port) -> None:
        op("Cast", x, to_name=_inner(port.name), to=helper.np_dtype_to_tensor_dtype(port.dtype))

    if (order := wiring.input.order) is None:
        feed(reshape("features", 0, -1, *[1] * wiring.input.padding), wiring.input)
    else:
        widened = reshape("features", 0, 0, 0, *[1] * (len(order) - 3))
        feed(op("Transpose", widened, perm=order), wiring.input)
    if wiring.lengths:
        feed("lengths", wiring.lengths)
    for name, value in wiring.constants.items():
        if name in wiring.repeated:
            op("Expand", constant(value), op("Shape", "lengths"), to_name=_inner(name))
        else:
            constant(value, _inner(name))
    for pair in wiring.pairs:
        order = list(range(1, len(pair.state.shape) + 1))
        order.insert(pair.batch_axis, 0)
        op("Transpose", pair.state.name, to_name=_inner(pair.input), perm=order)

    nodes += graph.node
    for pair in wiring.pairs:
        others = [axis for axis in range(len(pair.state.shape) + 1) if axis != pair.batch_axis]
        order = [pair.batch_axis, *others]
        op("Transpose", _inner(pair.output), to_name=pair.state.output_name, perm=order)
    y = op("Cast", _inner(wiring.output.name), to=onnx.TensorProto.FLOAT)
    if wiring.output.order is not None:
        y = op("Transpose", y, perm=np.argsort(wiring.output.order).tolist())
    y = reshape(y, -1, manifest.output_frames, manifest.output_size)
    if is_ctc and wiring.gives_probabilities:
        y = op("Log", op("Add", y, constant(np.array(1e-30, np.float32))))
    elif is_ctc:
        y = op("LogSoftmax", y, axis=2)
    op("Identity", y, to_name="output")

    inputs, outputs = signature(
        manifest.states,
        (manifest.window_frames, manifest.feature_size),
        (manifest.output_frames, manifest.output_size),
    )
    if model.ir_version < 4:  # such a graph lists its weights among its inputs
        weights = {tensor.name for tensor in graph.initializer}
        inputs += [value for value in graph.input if value.name in weights]
    for field, values in (("node", nodes), ("input", inputs), ("output", outputs)):
        graph.ClearField(field)
        getattr(graph, field).extend(values)


def _inner(name: str) -> str:
    return f"{_PREFIX}source_{name}" if name in _RESERVED or name.startswith(_PREFIX) else name


def _rename_reserved(graph: onnx.GraphProto) -> None:
    for value in (*graph.input, *graph.output, *graph.value_info, *graph.initializer):
        value.name = _inner(value.name)
    for node in graph.node:
        node.input[:] = map(_inner, list(node.input))
        node.output[:] = map(_inner, list(node.output))
        for inner in _subgraphs(node):
            _rename_reserved(inner)


def _subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield attribute.g
        yield from attribute.graphs
