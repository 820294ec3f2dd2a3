"""Reads PyTorch's and Paddle's pickles as data.

Nothing that a pickle names is imported or called. Every name becomes a `_Record`, which only
notes its arguments, and the records of tensors and arrays are then turned into NumPy arrays.
"""

import math
import pickle
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

import numpy as np

from stapes_export.weights.binary import numbers
from stapes_models.stack import Weights

_LEGACY_TORCH_MAGIC = 0x1950A86A20F9469CFC6C
_STORAGE_TYPES = {
    "DoubleStorage": "<f8",
    "FloatStorage": "<f4",
    "HalfStorage": "<f2",
    "BFloat16Storage": "bfloat16",
    "LongStorage": "<i8",
    "IntStorage": "<i4",
    "ShortStorage": "<i2",
    "CharStorage": "i1",
    "ByteStorage": "u1",
    "BoolStorage": "?",
}


class _Record:
    args: tuple[Any, ...]
    items: dict[Any, Any]
    state: Any

    def __new__(cls, *args: Any, **_: Any) -> "_Record":
        record = super().__new__(cls)
        record.args, record.items, record.state = args, {}, None
        return record

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        self.items[key] = value

    def append(self, value: Any) -> None:
        self.items[len(self.items)] = value


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file, encoding="latin1")
        self.storage_types: dict[str, str] = {}

    def find_class(self, module: str, name: str) -> type:
        return type(name, (_Record,), {})

    def persistent_load(self, identity: Any) -> Any:
        if identity[0] != "storage":
            return identity[1]
        kind, key = identity[1].__name__, identity[2]
        if kind not in _STORAGE_TYPES:
            raise ValueError(f"it holds tensors of the unsupported type {kind}")
        self.storage_types[key] = _STORAGE_TYPES[kind]
        return key


def read_torch_archive(archive: zipfile.ZipFile) -> Any:
    name = next(name for name in archive.namelist() if name.endswith("/data.pkl"))
    with archive.open(name) as file:
        unpickler = _Unpickler(file)
        content = unpickler.load()
    folder = name.removesuffix(".pkl")
    storages = {
        key: numbers(archive.read(f"{folder}/{key}"), dtype)
        for key, dtype in unpickler.storage_types.items()
    }
    return _plain(content, storages)


def read_pickle(path: Path) -> Any:
    """A .pdparams file, or PyTorch's format from before 1.6."""
    with path.open("rb") as file:
        content = _Unpickler(file).load()
        if content != _LEGACY_TORCH_MAGIC:
            return _plain(content, {})
        for _ in ("format version", "system"):
            _Unpickler(file).load()
        unpickler = _Unpickler(file)
        content = unpickler.load()
        storages = {}
        for key in _Unpickler(file).load():
            dtype, count = unpickler.storage_types[key], int.from_bytes(file.read(8), "little")
            size = 2 if dtype == "bfloat16" else np.dtype(dtype).itemsize
            storages[key] = numbers(file.read(count * size), dtype)
        return _plain(content, storages)


def _plain(content: Any, storages: dict[str, Weights]) -> Any:
    done: dict[int, Any] = {}

    def plain(value: Any) -> Any:
        if id(value) not in done:
            done[id(value)] = None  # what a reference back to a parent becomes
            done[id(value)] = convert(value)
        return done[id(value)]

    def convert(value: Any) -> Any:
        match value:
            case dict():
                return {plain(key): plain(item) for key, item in value.items()}
            case list():
                return [plain(item) for item in value]
            case tuple():
                return tuple(plain(item) for item in value)
            case type():
                return value.__name__
            case _Record():
                return _from_record(value, plain, storages)
        return value

    return plain(content)


def _from_record(record: _Record, plain: Callable[[Any], Any], storages: dict[str, Weights]) -> Any:
    args, state = record.args, record.state
    match type(record).__name__:
        case "_rebuild_tensor" | "_rebuild_tensor_v2":
            return _view(storages[args[0]], *args[1:4])
        case "_rebuild_parameter" | "_rebuild_parameter_with_state":
            return plain(args[0])
        case "_reconstruct":
            _, shape, dtype, is_fortran, data = state
            return _array(plain(data), dtype, shape, "F" if is_fortran else "C")
        case "_frombuffer":
            return _array(plain(args[0]), *args[1:4])
        case "scalar":
            return _array(plain(args[1]), args[0], (), "C")
        case "encode":  # how protocol 2 writes bytes
            return args[0].encode("latin1")
        case "OrderedDict" | "defaultdict":
            pairs = args[0] if args and isinstance(args[0], list) else []
            return {plain(key): plain(item) for key, item in [*pairs, *record.items.items()]}
    if isinstance(state, dict) and not record.items:
        # OmegaConf keeps a container's content, and a leaf's value, beside links to its parent.
        return plain(state.get("_content", state.get("_val", state)))
    if record.items:
        return plain(record.items)
    return plain(args[0] if len(args) == 1 else args)  # an enum's member gives its value


def _array(data: Any, dtype: _Record, shape: tuple[int, ...], order: Any) -> Weights | None:
    code, byte_order = dtype.args[0], dtype.state[1]
    if code[0] not in "fiub":
        return None
    data = data.encode("latin1") if isinstance(data, str) else data
    return numbers(data or b"", byte_order + code).reshape(shape, order=order)


def _view(
    storage: Weights, offset: int, shape: tuple[int, ...], strides: tuple[int, ...]
) -> Weights:
    if math.prod(shape) == 0:
        return np.zeros(shape, storage.dtype)
    last = offset + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    if min((offset, *shape, *strides)) < 0 or last >= len(storage):
        raise ValueError("a tensor reaches outside its data")
    byte_strides = [stride * storage.itemsize for stride in strides]
    return np.lib.stride_tricks.as_strided(storage[offset:], shape, byte_strides, writeable=False)
