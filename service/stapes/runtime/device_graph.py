"""Rewrites a bundle's step so that it reads and writes its states in tables on the device."""

from collections.abc import Sequence

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from stapes.bundle import Manifest, State
from stapes.runtime.device import READ, WRITE, Graphs, table_type

_LAYER_DOMAIN = "ai.stapes"
_ROWS = "write_rows"
_OPSETS = [helper.make_opsetid("", 18)]


def build_graphs(model: onnx.ModelProto, manifest: Manifest, half: bool) -> Graphs:
    """Changes `model`, which must be made of the project's own layers."""
    graph = model.graph
    if half:
        _to_half(graph)
    gathers, tables, updated_tables, rows = [], [], [], []
    scatters = [_cast(WRITE, _ROWS, TensorProto.INT32)] if manifest.states else []
    for state in manifest.states:
        kind = helper.np_dtype_to_tensor_dtype(table_type(state, half))
        table, updated = f"table_{state.name}", f"updated_{state.name}"
        gathers.append(helper.make_node("Gather", [table, READ], [state.name]))
        scatters += _scatter(state, table, updated)
        tables.append(helper.make_tensor_value_info(table, kind, ["slots", *state.shape]))
        updated_tables.append(helper.make_tensor_value_info(updated, kind, ["slots", *state.shape]))
        rows.append((state, kind))
    read = helper.make_tensor_value_info(READ, TensorProto.INT64, ["batch"])
    write = helper.make_tensor_value_info(WRITE, TensorProto.INT64, ["batch", 1])
    frames = [value for value in graph.input if value.name in ("features", "lengths")]
    output = [value for value in graph.output if value.name == "output"]
    for field, values in (
        ("node", [*gathers, *graph.node, *scatters]),
        ("input", [*frames, read, write, *tables]),
        ("output", [*output, *updated_tables]),
        ("value_info", []),
    ):
        graph.ClearField(field)
        getattr(graph, field).extend(values)

    before = [helper.make_tensor_value_info(s.name, k, ["batch", *s.shape]) for s, k in rows]
    after = [helper.make_tensor_value_info(s.output_name, k, ["batch", *s.shape]) for s, k in rows]
    return Graphs(
        step=model.SerializeToString(),
        load=_small_model(gathers, [read, *tables], before),
        store=_small_model(scatters, [write, *tables, *after], updated_tables),
        half=half,
    )


def _scatter(state: State, table: str, updated: str) -> list[onnx.NodeProto]:
    """With an index for every value, so that CUDA gives each a thread. `ScatterND` takes one index
    for a row, and there one thread copies the whole row."""
    column, row, rows, indices = (
        f"{table}_{part}" for part in ("column", "row", "rows", "indices")
    )
    shapes = {column: [-1, *[1] * len(state.shape)], row: [1, *state.shape]}
    return [
        *(
            helper.make_node(
                "Constant", [], [name], value=numpy_helper.from_array(np.array(shape, np.int64))
            )
            for name, shape in shapes.items()
        ),
        helper.make_node("Reshape", [_ROWS, column], [rows]),
        helper.make_node("Expand", [rows, row], [indices]),
        helper.make_node("ScatterElements", [table, indices, state.output_name], [updated], axis=0),
    ]


def _to_half(graph: onnx.GraphProto) -> None:
    """Each layer's function computes in its input's type, so only the rest needs casts."""
    floats = {weight.name for weight in graph.initializer if weight.data_type == TensorProto.FLOAT}
    nodes = [_cast("features", "half_features", TensorProto.FLOAT16)]
    halved = {"features": "half_features"}
    for node in graph.node:
        for index, name in enumerate(node.input):
            if name in floats and name not in halved and node.domain != _LAYER_DOMAIN:
                halved[name] = f"half_{name}"
                nodes.append(_cast(name, halved[name], TensorProto.FLOAT16))
            node.input[index] = halved.get(name, name)
        if node.output[0] == "output":  # an Identity
            nodes.append(_cast(node.input[0], "output", TensorProto.FLOAT))
        else:
            nodes.append(node)
    graph.ClearField("node")
    graph.node.extend(nodes)


def _cast(source: str, result: str, kind: int) -> onnx.NodeProto:
    return helper.make_node("Cast", [source], [result], to=kind)


def _small_model(
    nodes: Sequence[onnx.NodeProto],
    inputs: Sequence[onnx.ValueInfoProto],
    outputs: Sequence[onnx.ValueInfoProto],
) -> bytes:
    graph = helper.make_graph(nodes, "slots", inputs, outputs)
    return bytes(helper.make_model(graph, opset_imports=_OPSETS, ir_version=8).SerializeToString())
