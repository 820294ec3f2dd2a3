"""The stack's structure, kept in the model's metadata so that its layers can be read back."""

import dataclasses
import json
import os
import typing
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from stapes.bundle import Bundle
from stapes.errors import PROGRAM_FAULTS, ModelError
from stapes_models import stack

METADATA_KEY = "stapes.stack"

_LAYER_TYPES = {kind.__name__: kind for kind in typing.get_args(stack.Layer)}


def describe(layers: Sequence[stack.Layer], weight_names: Mapping[int, str]) -> str:
    def encode(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return {"tensor": weight_names[id(value)]}
        if isinstance(value, np.generic):
            return value.item()
        settings = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return {"layer": type(value).__name__, **settings}

    return json.dumps(list(layers), default=encode, separators=(",", ":"))


def read_stack(model: str | os.PathLike[str] | None = None) -> list[stack.Layer]:
    """The layers of a bundle that was made from a stack, with float32 weights."""
    path = Bundle.load(model).model_path
    try:
        proto = onnx.load(path, load_external_data=False)
    except PROGRAM_FAULTS:
        raise
    except Exception as error:  # protobuf's, which is not ours to import
        raise ModelError(f"{path} is not an ONNX model: {error}") from None
    metadata = {entry.key: entry.value for entry in proto.metadata_props}
    if METADATA_KEY not in metadata:
        raise ModelError(f"{path} was not made from a stack of layers, so they cannot be read")
    tensors = {
        tensor.name: tensor for tensor in proto.graph.initializer if not tensor.external_data
    }

    def decode(entry: dict[str, Any]) -> Any:
        if "tensor" in entry:
            return numpy_helper.to_array(tensors[entry["tensor"]]).astype(np.float32)
        kind = _LAYER_TYPES[entry.pop("layer")]
        if kind is stack.Conv2d:
            entry = {k: tuple(v) if isinstance(v, list) else v for k, v in entry.items()}
        return kind(**entry)

    try:
        return list(json.loads(metadata[METADATA_KEY], object_hook=decode))
    except (KeyError, TypeError, ValueError) as error:
        raise ModelError(
            f"{path} describes its layers in a way that is damaged or too new: {error!r}"
        ) from None
