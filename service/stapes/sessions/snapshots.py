"""A session's state as signed text, for a client to carry to another server."""

import base64
import hmac

import msgspec

from stapes.errors import SnapshotError

VERSION = 1
_SIGNATURE_BYTES = 32


class Ticket(msgspec.Struct, frozen=True):
    stream_id: str
    model: str
    fingerprint: str
    tag: str | None
    offset: int  # bytes of the client's audio that it covers
    flushes: int  # flushes that it covers
    finals: tuple[int, ...]  # finals that it covers, for each channel
    streams: tuple[bytes, ...]  # each channel's own snapshot


def seal(ticket: Ticket, secret: bytes) -> str:
    body = bytes([VERSION]) + msgspec.msgpack.encode(ticket)
    return base64.urlsafe_b64encode(_signature(body, secret) + body).decode()


def unseal(text: str, secret: bytes) -> Ticket:
    try:
        sealed = base64.urlsafe_b64decode(text)
    except ValueError:
        sealed = b""
    signature, body = sealed[:_SIGNATURE_BYTES], sealed[_SIGNATURE_BYTES:]
    if not body or not hmac.compare_digest(signature, _signature(body, secret)):
        raise SnapshotError(
            "the snapshot is damaged or was signed with another secret; "
            "servers resume each other's streams only when they share --secret"
        )
    if body[0] != VERSION:
        raise SnapshotError(
            f"the snapshot has version {body[0]} and this server reads {VERSION}; upgrade it"
        )
    try:
        return msgspec.msgpack.decode(body[1:], type=Ticket)
    except msgspec.DecodeError as error:
        raise SnapshotError(f"the snapshot cannot be read: {error}") from error


def _signature(body: bytes, secret: bytes) -> bytes:
    return hmac.digest(secret, b"stapes snapshot\0" + body, "sha256")
