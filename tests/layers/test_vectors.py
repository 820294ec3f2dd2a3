"""Recorded cases, one JSON file each, from the folder in STAPES_TEST_VECTORS."""

import json
import math
import os
from pathlib import Path

import numpy as np
import pytest

from stapes_models import nd4j, paddle
from support.layer_routes import ROUTES, assert_outputs, run_layer

CHOSEN = os.environ.get("STAPES_TEST_VECTORS")
FOLDER = Path(CHOSEN or Path(__file__).resolve().parents[3] / "shared" / "vectors")
CASES = sorted(FOLDER.rglob("*.json"))

LAYERS = {
    "lstm_cell": nd4j.lstm_cell,
    "lstm": nd4j.lstm,
    "lstm_block_cell": nd4j.lstm_block_cell,
    "lstm_layer": nd4j.lstm_layer,
    "lstm_layer_cell": nd4j.lstm_layer_cell,
    "lstmp": paddle.lstmp,
    "row_conv": paddle.row_conv,
}
GRADIENTS = {"lstmp": ("dProjection", paddle.lstmp_grad), "row_conv": ("dy", paddle.row_conv_grad)}
# What a case leaves out, and what makes every output appear.
ABSENT = {"lstm_block_cell": dict.fromkeys(["Wci", "Wcf", "Wco"]), "lstm_layer_cell": {"b": None}}
ALL_OUTPUTS = {"lstm_layer": dict.fromkeys(["ret_full_seq", "ret_last_h", "ret_last_c"], True)}


def tensor(entry):
    size = math.prod(entry["shape"])
    if "data" in entry:
        flat = np.array(entry["data"], np.float64)
    elif "fill" in entry:
        flat = np.full(size, entry["fill"], np.float64)
    else:
        flat = entry["start"] + entry["step"] * np.arange(size, dtype=np.float64)
    return flat.reshape(entry["shape"])


def test_vectors_are_there():
    if not CHOSEN and not FOLDER.is_dir():
        pytest.skip("STAPES_TEST_VECTORS is not set")
    assert CASES, f"{FOLDER} holds no cases"


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("path", CASES, ids=lambda path: path.stem)
def test_vectors(path, route):
    case = json.loads(path.read_text())
    op = case["op"]
    expected = {name: tensor(entry) for name, entry in case["expected"].items()}
    inputs = {name: tensor(entry) for name, entry in case["inputs"].items()}
    arguments = ABSENT.get(op, {}) | inputs | case["params"] | ALL_OUTPUTS.get(op, {})
    incoming_name, gradient = GRADIENTS.get(op, (None, None))
    incoming = arguments.pop(incoming_name, None)

    on_request = {"intermediates": True} if op == "lstmp" else {}
    found = run_layer("numpy", LAYERS[op], **arguments, **on_request)
    if route != "numpy":
        exported = run_layer(route, LAYERS[op], **arguments)
        # Outputs that the case lacks are held to NumPy's; gradients and intermediates are its own.
        forward = {name: found[name] for name in exported} | expected
        expected = {n: value for n, value in forward.items() if not n.startswith(("d", "Batch"))}
        found = exported
    elif incoming is not None:
        found |= run_layer(route, gradient, **arguments, **{incoming_name: incoming})
    if op == "lstm":
        found["c_last"] = found["c"][-1]
    assert_outputs(found, expected, case["atol"])
