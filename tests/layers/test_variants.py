"""What no other framework here computes: upstream's quirks, bad arguments, and serving."""

import re

import numpy as np
import pytest

from stapes_export import export_stack
from stapes_export.variants import layer_to_onnx
from stapes_export.verify import open_session, run_steps
from stapes_models import nd4j, paddle
from stapes_models.reference import run_stack
from support.layer_routes import ROUTES, assert_outputs, random_tensors, run_layer, run_model

OFFSETS = [0, 2, 2, 7]


def lstm_arguments(**changes):
    tensors = random_tensors(
        11, x=(4, 2, 5), h0=(2, 3), c0=(2, 6), Wx=(5, 24), Wh=(3, 24), Wc=18, Wp=(6, 3), b=24
    )
    options = {"cell_clip": 0.8, "proj_clip": 0.5, "forget_bias": 1.0}
    return tensors | options | {"peephole": True, "projection": True} | changes


def block_arguments(**changes):
    tensors = random_tensors(
        12, x=(2, 5), cLast=(2, 6), yLast=(2, 6), W=(11, 24), Wci=6, Wcf=6, Wco=6, b=24
    )
    return tensors | {"peephole": True, "forget_bias": 1.0, "cell_clip": 0.8} | changes


def layer_arguments(**changes):
    return random_tensors(13, x=(4, 2, 5), Wx=(5, 24), Wr=(6, 24), b=24, Wp=18) | changes


def lstmp_arguments(**changes):
    tensors = random_tensors(14, Input=(7, 24), Weight=(3, 24), ProjWeight=(6, 3), Bias=(1, 42))
    return tensors | {"offsets": OFFSETS} | changes


def row_conv_arguments(**changes):
    return random_tensors(15, x=(7, 4), W=(3, 4)) | {"offsets": OFFSETS} | changes


CALLS = {
    nd4j.lstm: lstm_arguments,
    nd4j.lstm_block_cell: block_arguments,
    nd4j.lstm_layer: layer_arguments,
    paddle.lstmp: lstmp_arguments,
    paddle.row_conv: row_conv_arguments,
}
each_layer = pytest.mark.parametrize("layer", CALLS, ids=lambda layer: layer.__name__)


@pytest.mark.parametrize("route", ROUTES)
def test_a_negative_proj_clip_leaves_two_values_which_recur(route):
    arguments = lstm_arguments(proj_clip=-0.1, cell_clip=-1.0)
    found = run_layer(route, nd4j.lstm, **arguments)
    h, c = arguments["h0"], arguments["c0"]
    for step, frame in enumerate(arguments["x"]):
        h, c = nd4j.lstm_cell(**lstm_arguments(x=frame, h0=h, c0=c, proj_clip=0, cell_clip=0))
        h = np.where(h > -0.1, -0.1, 0.1)
        assert_outputs({name: found[name][step] for name in "hc"}, {"h": h, "c": c}, 1e-5)
    assert len(np.unique(found["h"])) == 2


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(
    ("name", "function"), [("tanh", np.tanh), ("relu", lambda x: np.maximum(x, 0))]
)
def test_proj_activation_only_switches_cell_activation_on(route, name, function):
    single_steps = lstmp_arguments(offsets=range(8), cell_activation=name)
    linear = paddle.lstmp(**single_steps, proj_activation="identity").Projection
    found = run_layer(route, paddle.lstmp, **single_steps, proj_activation="sigmoid", proj_clip=0.2)
    assert_outputs(found, {"Projection": function(linear).clip(-0.2, 0.2)}, 1e-5)


@pytest.mark.parametrize("route", ROUTES)
def test_c0_alone_starts_the_projection_at_zero(route):
    arguments = lstmp_arguments(C0=np.full((3, 6), 0.5), is_reverse=True)
    expected = run_layer("numpy", paddle.lstmp, **arguments, H0=np.zeros((3, 3)))
    assert_outputs(run_layer(route, paddle.lstmp, **arguments), expected, 1e-5)


@pytest.mark.parametrize("route", ROUTES)
def test_only_empty_sequences(route):
    found = run_layer(
        route, paddle.lstmp, **lstmp_arguments(Input=np.ones((0, 24)), offsets=[0, 0])
    )
    assert (found["Projection"].shape, found["Cell"].shape) == ((0, 3), (0, 6))
    found = run_layer(route, paddle.row_conv, x=np.ones((0, 4)), offsets=[0, 0], W=np.ones((2, 4)))
    assert found["y"].shape == (0, 4)


@pytest.mark.parametrize("route", ROUTES)
def test_row_conv_adds_to_its_buffer(route):
    plain, buffer = paddle.row_conv(**row_conv_arguments()), np.ones((7, 4))
    found = run_layer(route, paddle.row_conv, **row_conv_arguments(y=buffer))
    assert_outputs(found, {"y": plain + 1}, 1e-5)
    assert (found["y"] is buffer) == (route == "numpy")


def test_row_conv_gradients_add_to_their_buffers_or_are_left_out():
    arguments = row_conv_arguments(dy=np.ones((7, 4)))
    plain, dx, dW = paddle.row_conv_grad(**arguments), np.ones((7, 4)), np.ones((3, 4))
    assert paddle.row_conv_grad(**arguments, dx=dx, dW=False).dW is None
    assert paddle.row_conv_grad(**arguments, dx=False, dW=dW).dx is None
    assert_outputs({"dx": dx, "dW": dW}, {"dx": plain.dx + 1, "dW": plain.dW + 1}, 1e-12)


@each_layer
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_results_have_the_type_of_the_input_which_is_left_alone(layer, dtype):
    arguments = CALLS[layer]()
    first = next(iter(arguments))
    arguments[first] = arguments[first].astype(dtype)
    for value in arguments.values():
        if isinstance(value, np.ndarray):
            value.flags.writeable = False
    assert {v.dtype.type for v in run_layer("numpy", layer, **arguments).values()} == {dtype}


@each_layer
def test_int8_is_close(layer):
    expected = run_layer("numpy", layer, **CALLS[layer]())
    assert_outputs(run_layer("fused", layer, "int8", **CALLS[layer]()), expected, 0.05)


@pytest.mark.parametrize("route", ROUTES[1:])
def test_a_graph_takes_other_sizes_than_its_example(route):
    other = lstmp_arguments(Input=random_tensors(16, x=(11, 24))["x"], offsets=[0, 10, 11])
    found = run_model(route, layer_to_onnx(paddle.lstmp, **lstmp_arguments()), other)
    assert_outputs(found, run_layer("numpy", paddle.lstmp, **other), 1e-5)
    other = layer_arguments(**random_tensors(17, x=(9, 3, 5)))
    found = run_model(route, layer_to_onnx(nd4j.lstm_layer, **layer_arguments()), other)
    assert_outputs(found, run_layer("numpy", nd4j.lstm_layer, **other), 1e-5)


def without(arguments, *names):
    return {name: value for name, value in arguments.items() if name not in names}


def test_layers_for_a_stack_compute_the_same():
    arguments = lstm_arguments(h0=np.zeros((2, 3)), c0=np.zeros((2, 6)))
    layer = nd4j.lstm_to_stack(**without(arguments, "x", "h0", "c0"))
    found = run_stack([layer], arguments["x"].swapaxes(0, 1)).swapaxes(0, 1)
    np.testing.assert_allclose(found, nd4j.lstm(**arguments).h)

    arguments = block_arguments(cLast=np.zeros((2, 6)), yLast=np.zeros((2, 6)))
    layer = nd4j.lstm_block_to_stack(**without(arguments, "x", "cLast", "yLast"))
    found = run_stack([layer], arguments["x"][:, None])[:, 0]
    np.testing.assert_allclose(found, nd4j.lstm_block_cell(**arguments).y)

    x, fc = random_tensors(18, x=(7, 5), fc=(5, 24)).values()
    arguments = lstmp_arguments(Input=x @ fc, offsets=[0, 7], is_reverse=True)
    layer = paddle.lstmp_to_stack(**without(arguments, "Input", "offsets"), input_weight=fc)
    np.testing.assert_allclose(run_stack([layer], x[None])[0], paddle.lstmp(**arguments).Projection)


@pytest.mark.parametrize("mode", range(4))
def test_lstm_layer_becomes_a_bundle_that_streams_only_forwards(tmp_path, mode):
    sides = (2,) if mode >= 2 else ()
    weights = random_tensors(19, Wx=(*sides, 5, 24), Wr=(*sides, 6, 24), Wp=(*sides, 18))
    options = {"direction_mode": mode, "data_format": 1, "gate_act": 7, "cell_clip": 0.9}
    bundle = export_stack(
        [nd4j.lstm_layer_to_stack(**weights, **options)],
        tmp_path / "bundle",
        features={"kind": "external", "bins": 5},
        weights="float32",
    )
    assert (bundle.manifest.offline_reason is None) == (mode == 0)
    x = random_tensors(20, x=(1, 11, 5))["x"]
    found = run_steps(open_session(bundle, "float32"), bundle.manifest, list(x))
    np.testing.assert_allclose(found, nd4j.lstm_layer(x, **weights, **options).h, atol=1e-5)


@each_layer
def test_a_wrong_shape_names_the_tensor_and_what_came(layer):
    arguments = CALLS[layer]()
    for name, value in arguments.items():
        if isinstance(value, np.ndarray):
            came = re.escape(str([1, *value.shape]))
            with pytest.raises(ValueError, match=rf": {name} must have shape \[.*\], not {came}"):
                layer(**arguments | {name: value[None]})


@pytest.mark.parametrize(
    ("layer", "changes", "message"),
    [
        (nd4j.lstm, {"Wh": np.ones((6, 24))}, "Wh must have shape [P, 4D] = [3, 24], not [6, 24]"),
        (nd4j.lstm, {"c0": np.ones((3, 6))}, "c0 must have shape [B, D] = [2, D], not [3, 6]"),
        (nd4j.lstm, {"Wc": None, "peephole": False}, "Wc is required"),
        (nd4j.lstm, {"projection": False}, "h0 must be as wide as c0, 6, not 3"),
        (nd4j.lstm, {"b": ["1"] * 24}, "b must hold real numbers"),
        (nd4j.lstm_block_cell, {"W": np.ones((5, 24))}, "[I+D, 4D] = [11, 24], not [5, 24]"),
        (nd4j.lstm_layer, {"Wx": np.ones((5, 23))}, "Wx must have shape [I, 4D] = [5, 4D], not"),
        (nd4j.lstm_layer, {"direction_mode": 3}, "Wx must have shape [2, I, 4D]"),
        (nd4j.lstm_layer, {"seqLen": [1, 5]}, "seqLen must hold whole numbers from 0 to 4, not 5"),
        (nd4j.lstm_layer, {"gate_act": 11}, "gate_act must be an activation id"),
        (nd4j.lstm_layer, {"out_act": 3, "out_alpha": 1}, "out_act 3 (affine) needs out_beta"),
        (nd4j.lstm_layer, {"cell_clip": -1}, "cell_clip must be zero or more"),
        (nd4j.lstm_layer, {"ret_full_seq": False}, "ask for an output"),
        (nd4j.lstm_layer, {"data_format": 3}, "go only with each other"),
        (nd4j.lstm_layer, {"direction_mode": 4}, "go only with each other"),
        (paddle.lstmp, {"use_peepholes": False}, "Bias must have shape [1, 4D] = [1, 24], not"),
        (paddle.lstmp, {"H0": np.ones((3, 3))}, "H0 needs C0"),
        (paddle.lstmp, {"H0": np.ones((3, 6)), "C0": np.ones((3, 6))}, "[N, P] = [3, 3], not"),
        (paddle.lstmp, {"offsets": [0, 5, 2, 7]}, "offsets must rise from 0 to the 7 rows"),
        (paddle.lstmp, {"cell_activation": "elu"}, "cell_activation must be one of"),
        (paddle.row_conv, {"W": np.ones((3, 5))}, "W must have shape [K, D] = [K, 4], not [3, 5]"),
        (paddle.row_conv, {"y": np.ones((6, 4))}, "y must have shape [total, D] = [7, 4], not"),
        (paddle.row_conv, {"offsets": []}, "offsets must have shape [N+1], not [0]"),
    ],
)
def test_bad_arguments_are_named(layer, changes, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        layer(**CALLS[layer](**changes))
