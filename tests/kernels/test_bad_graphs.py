"""A damaged graph or a wrong input gets an error that names the cause, and never a crash."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import helper

from stapes.native import ops
from support.op_graphs import (
    attention_case,
    conv2d_case,
    linear_case,
    lstmp_case,
    norm_case,
    row_conv_case,
)

CASES = {
    "Lstmp": lambda: lstmp_case(2, 3, 5, 6, 4),
    "Attention": lambda: attention_case(2, 2, 3, 2, 3, 1),
    "Linear": lambda: linear_case((2, 3), 40, 7),
    "Norm": lambda: norm_case((2, 3), 5),
    "RowConv": lambda: row_conv_case(2, 3, 5, 3),
    "Conv2d": lambda: conv2d_case(2, 4, 5, (3, 2, 3, 3), history=1, stride=(1, 1), padding=(0, 0)),
}


def reshaped(op, name, shape):
    case = CASES[op]()
    arrays = case.weights if name in case.weights else case.inputs
    arrays[name] = np.ones(shape, arrays[name].dtype)
    return case


@pytest.mark.parametrize(
    ("op", "name", "shape", "message"),
    [
        ("Lstmp", "x", (2, 3, 4), "x must be [any, any, 5], not [2, 3, 4]"),
        ("Lstmp", "h", (1, 4), "h must be [2, 4], not [1, 4]"),
        ("Lstmp", "c", (2,), "c must be [2, 6], not [2]"),
        ("Lstmp", "span", (2, 1), "span must be [2, 2], not [2, 1]"),
        ("Lstmp", "input_weight", (5, 23), "input_weight needs 4 x cells columns, not 23"),
        ("Lstmp", "recurrent_weight", (6, 24), "recurrent_weight must be [4, 24], not [6, 24]"),
        ("Lstmp", "projection", (4, 6), "projection must be [6, any], not [4, 6]"),
        ("Lstmp", "peepholes", (18,), "peepholes must be [3, 6], not [18]"),
        ("Linear", "x", (), "x must be [40], not []"),
        ("Linear", "x", (1,) * 8 + (40,), "x has more than 8 axes"),
        ("Linear", "weight", (0, 7), "weight is empty"),
        ("Linear", "bias", (6,), "bias must be [7], not [6]"),
        ("Attention", "window", (2, 6, 12), "window must have from 2 to 5 frames"),
        ("Attention", "scores", (2, 2, 5), "scores must be [2, any, 6], not [2, 2, 5]"),
        ("Norm", "bias", (4,), "bias must be [5], not [4]"),
        ("RowConv", "history", (2, 2, 4), "history must be [2, any, 5], not [2, 2, 4]"),
        ("RowConv", "weight", (9, 5), "the filter covers 9 frames, but there are 5"),
        ("Conv2d", "weight", (3, 4, 3, 3), "x's width, 10, is not 4 channels x bins"),
        ("Conv2d", "weight", (3, 2, 3, 6), "the filter covers 6 bins, but there are 5"),
    ],
)
def test_a_wrong_shape_is_named(op, name, shape, message):
    with pytest.raises(Exception) as raised:
        reshaped(op, name, shape).run("int8")
    assert f"{op}: {message}" in str(raised.value)


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(op=st.sampled_from(list(CASES)), precision=st.sampled_from(ops.PRECISIONS), data=st.data())
def test_any_shape_runs_or_is_refused(op, precision, data):
    case = CASES[op]()
    arrays = {**case.inputs, **case.weights}
    name = data.draw(st.sampled_from(list(arrays)))
    near = st.tuples(*(st.sampled_from([size, 0, 1, size + 1]) for size in arrays[name].shape))
    shape = data.draw(near | st.lists(st.integers(0, 5), max_size=4))
    try:
        results = reshaped(op, name, shape).run(precision)
    except Exception as error:
        assert f"{op}: " in str(error)
    else:
        assert all(np.isfinite(result).all() for result in results)


@pytest.mark.parametrize(
    ("op", "attribute", "value", "message"),
    [
        ("Linear", "activation", "mish", "unsupported activation 'mish'"),
        ("Conv2d", "time_stride", 0, "time_stride must be from 1 to 65536, not 0"),
        ("Conv2d", "bins_below", -1, "bins_below must be from 0 to 65536, not -1"),
    ],
)
def test_a_bad_setting_is_named(op, attribute, value, message):
    case = CASES[op]()
    [setting] = [setting for setting in case.op.node.attribute if setting.name == attribute]
    setting.CopyFrom(helper.make_attribute(attribute, value))
    with pytest.raises(Exception, match=message):
        case.session("int8")


def test_weights_must_be_constant_floats():
    case = CASES["Linear"]()
    case.weights["weight"] = case.weights["weight"].astype(np.int8)
    with pytest.raises(Exception, match="weight must be float16 or float32"):
        case.session("int8")
    case.inputs["weight"] = case.weights.pop("weight").astype(np.float32)
    with pytest.raises(Exception, match="weight must be a constant"):
        case.session("int8")
