"""Reads the weight files of other frameworks, without those frameworks and without running code."""

import os
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from stapes.errors import ModelError
from stapes_export.weights import binary, pickles
from stapes_models.stack import Weights

__all__ = ["arrays_in", "read_checkpoint", "read_weights"]


def read_weights(path: str | os.PathLike[str]) -> dict[str, Weights]:
    """Every array in the file. Keys of nested dictionaries are joined with dots."""
    weights = arrays_in(read_checkpoint(path))
    if not weights:
        raise ModelError(f"{path} holds no dictionary of weights; save the model's state_dict")
    return weights


def read_checkpoint(path: str | os.PathLike[str]) -> Any:
    """The content of a .npz, safetensors, PyTorch or .pdparams file, or of a Fluid folder.

    It comes as dictionaries, lists, arrays and scalars. An object of any other class is given as
    its attributes.
    """
    path = Path(path)
    if not path.exists():
        raise ModelError(f"there are no weights at {path}")
    try:
        if path.is_dir():
            return binary.read_fluid_folder(path)
        with path.open("rb") as file:
            start = file.read(9)
        if start[8:] == b"{":
            return binary.read_safetensors(path)
        if start.startswith(b"\x80"):
            return pickles.read_pickle(path)
        if not start.startswith(b"PK"):
            raise ValueError("it is not a .npz, safetensors, PyTorch or .pdparams file")
        with zipfile.ZipFile(path) as archive:
            if any(name.endswith("/data.pkl") for name in archive.namelist()):
                return pickles.read_torch_archive(archive)
        with np.load(path, allow_pickle=False) as arrays:
            return dict(arrays)
    except Exception as error:  # damage can make a parser raise anything
        reason = str(error) if isinstance(error, ValueError | OSError) else f"damaged ({error!r})"
        raise ModelError(f"cannot read the weights in {path}: {reason}") from error


def arrays_in(content: Any) -> dict[str, Weights]:
    def walk(value: Any, name: str, seen: set[int]) -> Iterator[tuple[str, Weights]]:
        if isinstance(value, np.ndarray):
            yield name.removeprefix("."), value
        elif isinstance(value, Mapping) and id(value) not in seen:
            seen.add(id(value))
            for key, item in value.items():
                yield from walk(item, f"{name}.{key}", seen)

    return dict(walk(content, "", set()))
