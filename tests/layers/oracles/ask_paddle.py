"""Runs in Paddle's own environment; see support/oracles.py."""

import pickle
import sys
from pathlib import Path

import numpy as np
import paddle
from paddle import base, static

TYPES = {"lstm": "float64", "row_conv": "float32"}  # row_conv has no float64 kernel


def append(op, inputs, outputs, attributes):
    helper = base.layer_helper.LayerHelper(op)
    results = {name: helper.create_variable_for_type_inference(TYPES[op]) for name in outputs}
    helper.append_op(type=op, inputs=inputs, outputs=results, attrs=attributes)
    return results


def lstm(given, options):
    """`lstmp` is gone, but `lstm` has its cell, and a linear projection folds into its weight."""
    inputs = {name: given[name] for name in ("Input", "Bias", "C0") if name in given}
    inputs["Weight"] = paddle.matmul(given["ProjWeight"], given["Weight"])
    if "M0" in given:
        inputs["H0"] = given["M0"]
    results = append("lstm", inputs, ["Hidden", "Cell", "BatchGate", "BatchCellPreAct"], options)
    results["Projection"] = paddle.matmul(results["Hidden"], given["ProjWeight"])
    return results, results["Projection"]


def row_conv(given, options):
    y = append("row_conv", {"X": given["x"], "Filter": given["W"]}, ["Out"], options)["Out"]
    return {"y": y}, y


def answer(kind, tensors, offsets, incoming, options):
    """The op's outputs, and the gradient of sum(output * incoming) for each tensor."""
    program, feed, given = static.Program(), {}, {}
    with static.program_guard(program, static.Program()):
        for name, value in (tensors | {"incoming": incoming}).items():
            feed[name] = value = np.array(value, TYPES[kind])
            is_ragged = name in ("Input", "x")
            given[name] = static.data(name, value.shape, TYPES[kind], lod_level=int(is_ragged))
            given[name].stop_gradient = False
            if is_ragged:
                feed[name] = base.core.LoDTensor()
                feed[name].set(value, paddle.CPUPlace())
                feed[name].set_lod([offsets])
        results, output = {"lstm": lstm, "row_conv": row_conv}[kind](given, options)
        loss = paddle.sum(output * given["incoming"])
        gradients = static.gradients(loss, [given[name] for name in tensors])
        results |= {f"d{name}": value for name, value in zip(tensors, gradients, strict=True)}
    values = static.Executor(paddle.CPUPlace()).run(
        program, feed, list(results.values()), return_numpy=False
    )
    return {name: np.array(value).tolist() for name, value in zip(results, values, strict=True)}


if __name__ == "__main__":
    paddle.enable_static()
    questions = pickle.loads(Path(sys.argv[1]).read_bytes())
    answers = {case: answer(*question) for case, question in questions.items()}
    Path(sys.argv[2]).write_bytes(pickle.dumps(answers))
