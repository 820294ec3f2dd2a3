import argparse
import contextlib
import os
import pickle

import numpy as np
import pytest
import safetensors.torch
import torch

from stapes.errors import ModelError
from stapes_export.weights import read_checkpoint, read_weights

BASE = torch.arange(24.0).reshape(4, 6)
TENSORS = {
    "plain": BASE,
    "view": BASE.T[1:, ::2],
    "half": BASE.half(),
    "brain": BASE.bfloat16(),
    "count": torch.tensor(7),
    "parameter": torch.nn.Parameter(BASE.double()),
}
ARRAYS = {name: tensor.detach().double().numpy() for name, tensor in TENSORS.items()}


def save_npz(path):
    with path.open("wb") as file:
        np.savez(file, **ARRAYS)


WRITERS = {
    "torch": lambda path: torch.save(TENSORS, path),
    "torch before 1.6": lambda path: torch.save(
        TENSORS, path, _use_new_zipfile_serialization=False
    ),
    "safetensors": lambda path: safetensors.torch.save_file(
        {name: tensor.detach().contiguous().clone() for name, tensor in TENSORS.items()}, path
    ),
    "npz": save_npz,
    "pickle 2": lambda path: path.write_bytes(pickle.dumps(ARRAYS, 2)),
    "pickle 4": lambda path: path.write_bytes(pickle.dumps(ARRAYS, 4)),
    "pickle 5": lambda path: path.write_bytes(pickle.dumps(ARRAYS, 5)),
}


@pytest.mark.parametrize("kind", WRITERS)
def test_weights_are_read_as_written(kind, tmp_path):
    WRITERS[kind](tmp_path / "weights.bin")
    weights = read_weights(tmp_path / "weights.bin")
    assert weights.keys() == ARRAYS.keys()
    for name, expected in ARRAYS.items():
        assert np.array_equal(weights[name], expected), name


@pytest.mark.parametrize("kind", WRITERS)
def test_a_file_cut_short_is_an_error(kind, tmp_path):
    path = tmp_path / "weights.bin"
    WRITERS[kind](path)
    content = path.read_bytes()
    for size in range(0, len(content), 53):
        path.write_bytes(content[:size])
        with pytest.raises(ModelError, match=r"weights\.bin"):
            read_weights(path)


def test_objects_come_as_their_attributes(tmp_path):
    settings = argparse.Namespace(rate=8000, kind=torch.nn.LSTM)
    settings.parent = settings
    torch.save({"settings": settings, "model": {"w": BASE}}, tmp_path / "model.pt")
    expected = {"rate": 8000, "kind": "LSTM", "parent": None}
    assert read_checkpoint(tmp_path / "model.pt")["settings"] == expected
    assert list(read_weights(tmp_path / "model.pt")) == ["model.w"]


class MakesFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


@pytest.mark.parametrize("kind", ["torch", "pickle", "npz"])
def test_a_checkpoint_runs_no_code(kind, tmp_path):
    path, marker = tmp_path / "model.npz", tmp_path / "ran"
    content = {"w": np.ones(2), "hook": MakesFolder(marker)}
    if kind == "torch":
        torch.save(content, path)
    elif kind == "pickle":
        path.write_bytes(pickle.dumps(content))
    else:
        np.savez(path, **content)
    with pytest.raises(ModelError) if kind == "npz" else contextlib.nullcontext():
        assert list(read_weights(path)) == ["w"]
    assert not marker.exists()
