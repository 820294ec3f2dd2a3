"""WAV headers, read from the first bytes of a file or a live stream."""

import struct
from dataclasses import dataclass

from stapes.errors import AudioError

MAGICS = (b"RIFF", b"RF64", b"BW64")
MAGIC_BYTES = 12
LONGEST_HEADER = 1 << 20

_EXTENSIBLE = 0xFFFE
_ENCODINGS = {  # By format tag and bytes per sample.
    (1, 1): "pcm_u8",
    (1, 2): "pcm_s16le",
    (1, 3): "pcm_s24le",
    (1, 4): "pcm_s32le",
    (3, 4): "pcm_f32le",
    (3, 8): "pcm_f64le",
    (6, 1): "alaw",
    (7, 1): "mulaw",
}


@dataclass(frozen=True)
class RawFormat:
    """What headerless audio bytes mean."""

    encoding: str
    sample_rate: int
    channels: int


@dataclass(frozen=True)
class WavHeader:
    format: RawFormat | None
    """None for a compressed WAV, such as ADPCM, which needs a decoder."""
    size: int
    """Bytes before the first sample."""
    audio_bytes: int | None
    """None where the writer did not know the length."""
    frame_bytes: int


def is_wav(start: bytes | bytearray) -> bool:
    return start[:4] in MAGICS and start[8:12] == b"WAVE"


def may_become_wav(start: bytes | bytearray) -> bool:
    """Whether these first bytes, however few, agree with a WAV header."""
    return any(m.startswith(start[:4]) for m in MAGICS) and b"WAVE".startswith(start[8:12])


def read_wav_header(start: bytes | bytearray) -> WavHeader | None:
    """The header of something that `is_wav`, or None if it goes on past these bytes."""
    chunks: dict[bytes, bytes] = {}
    position = MAGIC_BYTES
    while position + 8 <= len(start):
        name, size = struct.unpack_from("<4sI", start, position)
        position += 8
        if name == b"data":
            return _header(chunks, position, size)
        if name in (b"fmt ", b"ds64"):
            chunks[name] = bytes(start[position : position + size])
        position += size + size % 2
    return None


def _header(chunks: dict[bytes, bytes], size: int, audio_bytes: int) -> WavHeader:
    description = chunks.get(b"fmt ", b"")
    if len(description) < 16:
        raise AudioError("the WAV header has no complete 'fmt ' chunk before its audio")
    tag, channels, sample_rate, _, frame_bytes, bits = struct.unpack_from("<HHIIHH", description)
    if not channels or not sample_rate:
        raise AudioError(f"the WAV header gives {channels} channels at {sample_rate} Hz")
    if tag == _EXTENSIBLE and len(description) >= 26:
        (tag,) = struct.unpack_from("<H", description, 24)
    sample_bytes = max((bits + 7) // 8, frame_bytes // channels if bits == 24 else 0)
    encoding = _ENCODINGS.get((tag, sample_bytes))

    if len(chunks.get(b"ds64", b"")) >= 16:
        (audio_bytes,) = struct.unpack_from("<Q", chunks[b"ds64"], 8)
    return WavHeader(
        RawFormat(encoding, sample_rate, channels) if encoding else None,
        size,
        None if _is_placeholder(audio_bytes) else audio_bytes,
        sample_bytes * channels,
    )


def _is_placeholder(size: int) -> bool:
    """Programs that write to a pipe give zero, or about the largest signed or unsigned size."""
    return size == 0 or any(0 <= 2**bits - size <= 65536 for bits in (31, 32, 63, 64))
