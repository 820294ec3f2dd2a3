"""The stored form of a stream. It is plain data, and reading it runs nothing from it.

    "STAPES" | u16 version | u32 header size | JSON header | blobs | SHA-256 of all that

Numbers are little-endian. The header has `values`, and `blobs`: each blob's size, in order.
"""

import hashlib
import json
import struct
from dataclasses import dataclass, field
from typing import Any

from stapes.errors import SnapshotError

VERSION = 1

_MAGIC = b"STAPES"
_PREFIX = struct.Struct("<6sHI")
_DIGEST_BYTES = 32


@dataclass
class Parts:
    """A stream's state by name, with readers that check what they return."""

    values: dict[str, Any] = field(default_factory=dict)
    blobs: dict[str, bytes] = field(default_factory=dict)

    def require(self, holds: bool, name: str) -> None:
        if not holds:
            raise SnapshotError(f"the snapshot is inconsistent: its {name} is missing or wrong")

    def integer(self, name: str, most: int, least: int = 0) -> int:
        value: Any = self.values.get(name)
        self.require(type(value) is int and least <= value <= most, name)
        return int(value)

    def seconds(self, name: str) -> float:
        value: Any = self.values.get(name)
        self.require(type(value) in (int, float) and 0 <= value < 1e12, name)
        return float(value)

    def flag(self, name: str) -> bool:
        self.require(type(self.values.get(name)) is bool, name)
        return bool(self.values[name])

    def text(self, name: str) -> str:
        self.require(type(self.values.get(name)) is str, name)
        return str(self.values[name])

    def blob(self, name: str, size: int | None = None) -> bytes:
        self.require(name in self.blobs and size in (None, len(self.blobs[name])), name)
        return self.blobs[name]


def pack(parts: Parts) -> bytes:
    sizes = {name: len(blob) for name, blob in parts.blobs.items()}
    header = json.dumps({"values": parts.values, "blobs": sizes}, separators=(",", ":")).encode()
    body = b"".join([_PREFIX.pack(_MAGIC, VERSION, len(header)), header, *parts.blobs.values()])
    return body + hashlib.sha256(body).digest()


def unpack(snapshot: object) -> Parts:
    if not isinstance(snapshot, bytes | bytearray | memoryview):
        raise SnapshotError(f"a snapshot is bytes, not {type(snapshot).__name__}")
    data = bytes(snapshot)
    if not data.startswith(_MAGIC):
        raise SnapshotError("this is not a snapshot of a stapes stream")
    if len(data) < _PREFIX.size + _DIGEST_BYTES:
        raise SnapshotError("the snapshot is cut short")
    _, version, header_size = _PREFIX.unpack_from(data)
    if version > VERSION:
        raise SnapshotError(
            f"the snapshot has version {version}, and this stapes reads up to version {VERSION}; "
            "upgrade stapes"
        )
    body = data[:-_DIGEST_BYTES]
    if hashlib.sha256(body).digest() != data[-_DIGEST_BYTES:]:
        raise SnapshotError("the snapshot is damaged or cut short: its checksum does not match")
    position = _PREFIX.size + header_size
    try:
        header = json.loads(body[_PREFIX.size : position])
        parts, sizes = Parts({**header["values"]}), {**header["blobs"]}
    except (ValueError, TypeError, KeyError, RecursionError):
        raise SnapshotError("the snapshot's header cannot be read") from None
    for name, size in sizes.items():
        parts.require(type(size) is int and size >= 0, "list of parts")
        parts.blobs[name] = body[position : position + size]
        position += size
    parts.require(position == len(body), "length")
    return parts
