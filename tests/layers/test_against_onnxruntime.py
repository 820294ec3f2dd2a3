"""lstmLayer's activations, directions, formats and lengths, against ONNX Runtime's LSTM."""

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper

from stapes_models import nd4j
from stapes_models.tensors import reorder_gates
from support.layer_routes import ROUTES, assert_outputs, random_tensors, run_layer

T, B, INPUTS, D = 5, 4, 3, 7
LENGTHS = np.array([5, 0, 2, 4])
ALL_OUTPUTS = {"ret_last_h": True, "ret_last_c": True}
# By libnd4j's id: ONNX's name, and the parameters that it takes.
ACTIVATIONS = {
    0: ("Tanh", {}),
    1: ("Relu", {}),
    2: ("Sigmoid", {}),
    3: ("Affine", {"alpha": 0.3, "beta": 0.1}),
    4: ("LeakyRelu", {"alpha": 0.2}),
    5: ("ThresholdedRelu", {"alpha": 0.15}),
    6: ("ScaledTanh", {"alpha": 1.2, "beta": 0.6}),
    7: ("HardSigmoid", {"alpha": 0.2, "beta": 0.5}),
    8: ("Elu", {"alpha": 0.7}),
    9: ("Softsign", {}),
    10: ("Softplus", {}),
}


def tensors(sides, scale=1.0):
    drawn = random_tensors(
        5, x=(T, B, INPUTS), Wx=(sides, INPUTS, 4 * D), Wr=(sides, D, 4 * D), b=(sides, 4 * D),
        hI=(sides, B, D), cI=(sides, B, D), Wp=(sides, 3 * D),
    )  # fmt: skip
    return {name: (scale * value).astype(np.float32) for name, value in drawn.items()}


def one_side(given):
    return {name: value if name == "x" else value[0] for name, value in given.items()}


def onnx_lstm(given, lengths, direction="forward", **attributes):
    """Gives h [T, sides, B, D], and the last h and c [sides, B, D]."""
    wx, wr, bias = (reorder_gates(given[name], "ifgo", "iofg") for name in ("Wx", "Wr", "b"))
    pi, pf, po = np.split(given["Wp"], 3, axis=1)
    inputs = {
        "X": given["x"],
        "W": wx.swapaxes(1, 2),
        "R": wr.swapaxes(1, 2),
        "B": np.concatenate([bias, np.zeros_like(bias)], axis=1),
        "lengths": np.asarray(lengths, np.int32),
        "h0": given["hI"],
        "c0": given["cI"],
        "P": np.concatenate([pi, po, pf], axis=1),
    }
    outputs = ["h", "hL", "cL"]
    graph = helper.make_graph(
        [
            helper.make_node(
                "LSTM", inputs, outputs, hidden_size=D, direction=direction, **attributes
            )
        ],
        "lstm",
        [],
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs],
        [numpy_helper.from_array(value, name) for name, value in inputs.items()],
    )
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 18)])
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, {})


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("role", ["gate", "cell", "out"])
@pytest.mark.parametrize("number", ACTIVATIONS)
def test_activations(number, role, route):
    name, parameters = ACTIVATIONS[number]
    names = {"gate": "Sigmoid", "cell": "Tanh", "out": "Tanh"} | {role: name}
    attributes = {f"activation_{key}": [value] for key, value in parameters.items()}
    given = tensors(1, scale=0.5)
    h, last_h, last_c = onnx_lstm(given, [T] * B, activations=list(names.values()), **attributes)

    options = {f"{role}_act": number} | {f"{role}_{k}": v for k, v in parameters.items()}
    found = run_layer(route, nd4j.lstm_layer, **one_side(given), **options, **ALL_OUTPUTS)
    assert_outputs(found, {"h": h[:, 0], "hL": last_h[0], "cL": last_c[0]}, 1e-5)
    first = one_side(given) | {"x": given["x"][0]}
    assert_outputs(run_layer(route, nd4j.lstm_layer_cell, **first, **options), {"h": h[0, 0]}, 1e-5)


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("lengths", [None, LENGTHS], ids=["full", "ragged"])
@pytest.mark.parametrize(
    ("data_format", "mode"), [(f, mode) for f in range(3) for mode in range(4)] + [(3, 4)]
)
def test_formats_directions_and_lengths(data_format, mode, lengths, route):
    given = tensors(2 if mode >= 2 else 1)
    direction = {0: "forward", 1: "reverse"}.get(mode, "bidirectional")
    h, last_h, last_c = onnx_lstm(given, [T] * B if lengths is None else lengths, direction)
    if mode == 1 and lengths is not None:  # libnd4j wants the padding in front
        for row, length in enumerate(lengths):
            given["x"][:, row] = np.roll(given["x"][:, row], T - length, axis=0)
            h[:, 0, row] = np.roll(h[:, 0, row], T - length, axis=0)
    if mode < 2:
        given, last_h, last_c = one_side(given), last_h[0], last_c[0]
    if mode != 4:
        h = h.sum(1) if mode == 2 else np.concatenate(list(h.swapaxes(0, 1)), axis=2)
        order = [(0, 1, 2), (1, 0, 2), (1, 2, 0)][data_format]
        given["x"], h = given["x"].transpose(order), h.transpose(order)

    options = {"data_format": data_format, "direction_mode": mode} | ALL_OUTPUTS
    found = run_layer(route, nd4j.lstm_layer, **given, seqLen=lengths, **options)
    assert_outputs(found, {"h": h, "hL": last_h, "cL": last_c}, 1e-5)


@pytest.mark.parametrize("route", ROUTES)
def test_missing_tensors_are_zero_and_outputs_come_on_request(route):
    given = tensors(2)
    kept = {name: given[name] for name in ("x", "Wx", "Wr")}
    zeroed = {name: np.zeros_like(value) for name, value in given.items()} | kept
    found = run_layer(
        route, nd4j.lstm_layer, **kept, direction_mode=2, ret_full_seq=False, ret_last_c=True
    )
    assert list(found) == ["cL"]
    assert_outputs(found, {"cL": onnx_lstm(zeroed, [T] * B, "bidirectional")[2]}, 1e-5)


@pytest.mark.parametrize("route", ROUTES)
def test_a_single_step_without_a_batch_axis(route):
    given = tensors(1)
    h = onnx_lstm(given, [T] * B)[0]
    row = one_side(given) | {
        "x": given["x"][0, 2],
        "hI": given["hI"][0, 2],
        "cI": given["cI"][0, 2],
    }
    assert_outputs(run_layer(route, nd4j.lstm_layer_cell, **row), {"h": h[0, 0, 2]}, 1e-5)
