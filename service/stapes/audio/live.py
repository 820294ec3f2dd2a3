"""Audio that arrives in pieces: raw, raw after a WAV header, or in a container."""

import io
import queue
import struct
import threading
from collections.abc import Iterable, Iterator
from typing import IO, cast

from stapes.audio import wav
from stapes.audio.wav import RawFormat
from stapes.errors import AudioError

__all__ = ["LiveAudio", "RawFormat"]

_TRAILING_CHUNKS = (b"LIST", b"id3 ", b"ID3 ", b"cue ", b"JUNK", b"bext", b"iXML", b"_PMX", b"smpl")


class LiveAudio:
    """Turns a stream's bytes, split anywhere, into headerless audio in `format`.

    With `encoding="auto"` the bytes are a container. A WAV header overrides any encoding.
    Iterate each result to its end before the next call: it decodes as it goes, so that a small
    message cannot become a large array.
    """

    def __init__(self, encoding: str = "auto", sample_rate: int = 16000, channels: int = 1) -> None:
        self.format: RawFormat | None = None
        """Known before the first piece is given, and fixed from then on."""
        self.warnings: list[str] = []
        self._declared = None if encoding == "auto" else RawFormat(encoding, sample_rate, channels)
        self._start = bytearray()
        self._body: _WavBody | _Decoder | None = None

    @property
    def blocking(self) -> bool:
        """Whether iterating may decode, which is too slow for an event loop."""
        return isinstance(self._body, _Decoder) or not (self.format or self._declared)

    def feed(self, data: bytes) -> Iterable[bytes]:
        if not data:
            return ()
        if self._body is not None:
            return self._body.feed(data)
        if self.format is not None:
            return (data,)
        self._start += data
        return self._begin(ended=False)

    def finish(self) -> Iterator[bytes]:
        if self._start:
            yield from self._begin(ended=True)
        if self._body is not None:
            yield from self._body.finish()

    def close(self) -> None:
        """Frees the decoder of a stream that will not be finished. Safe from any thread."""
        if isinstance(self._body, _Decoder):
            self._body.close()

    def _begin(self, *, ended: bool) -> Iterable[bytes]:
        start = self._start
        if len(start) < wav.MAGIC_BYTES and wav.may_become_wav(start) and not ended:
            return ()
        if wav.is_wav(start):
            header = _whole_header(start)
            if header is None:
                if ended:
                    raise AudioError("the stream ended inside its WAV header")
                return ()
            if header.format:
                self.format = header.format
                self._body = _WavBody(header, self.warnings)
                del start[: header.size]
            else:
                self._body = _Decoder(self)
        elif self._declared:
            self.format = self._declared
        else:
            self._body = _Decoder(self)
        self._start = bytearray()
        return self.feed(bytes(start))


def _whole_header(start: bytearray) -> wav.WavHeader | None:
    header = wav.read_wav_header(start)
    if header is None and len(start) > wav.LONGEST_HEADER:
        raise AudioError("the WAV header has no 'data' chunk in its first megabyte")
    return header


class _WavBody:
    """What follows a WAV header. Past the declared length may come tags, the next WAV file of
    a recorder that sends one per message, or more audio than the header knew of."""

    def __init__(self, header: wav.WavHeader, warnings: list[str]) -> None:
        self._format = header.format
        self._warnings = warnings
        self._held = bytearray()
        self._tag_bytes_left = 0
        self._expect(header)

    def _expect(self, header: wav.WavHeader) -> None:
        self._audio_bytes_left = header.audio_bytes
        self._may_be_padded = bool((header.audio_bytes or 0) % 2)

    def feed(self, data: bytes) -> list[bytes]:
        if self._audio_bytes_left is None:
            return [data]
        held = self._held
        held += data
        pieces = []
        while held:
            if self._audio_bytes_left != 0:
                pieces.append(bytes(held[: self._audio_bytes_left]))
                del held[: len(pieces[-1])]
                if self._audio_bytes_left is not None:
                    self._audio_bytes_left -= len(pieces[-1])
            elif self._tag_bytes_left:
                skipped = min(self._tag_bytes_left, len(held))
                del held[:skipped]
                self._tag_bytes_left -= skipped
            elif len(held) <= wav.MAGIC_BYTES or not self._read_boundary():
                break
        return pieces

    def _read_boundary(self) -> bool:
        """Decides what the held bytes are; False if that takes more of them."""
        held = self._held
        if self._may_be_padded and held[0] == 0:
            del held[0]
        self._may_be_padded = False
        if wav.is_wav(held):
            if (header := _whole_header(held)) is None:
                return False
            if header.format != self._format:
                raise AudioError("a second WAV header changes the format; open a new stream for it")
            del held[: header.size]
            self._expect(header)
        elif held[:4] in _TRAILING_CHUNKS:
            (size,) = struct.unpack_from("<I", held, 4)
            self._tag_bytes_left, self._may_be_padded = 8 + size, bool(size % 2)
        else:
            self._audio_bytes_left = None
        return True

    def finish(self) -> list[bytes]:
        if self._audio_bytes_left:
            missing = self._audio_bytes_left
            self._warnings.append(f"cut short: {missing} bytes of the declared audio never came")
        return []


class _Decoder(io.RawIOBase):
    """FFmpeg pulls its input, so it runs on a thread of its own and reads from this object.

    The thread and the caller take turns: each item it gives waits for the caller's next word.
    """

    _HUNGRY, _DONE = object(), object()

    def __init__(self, owner: LiveAudio) -> None:
        self._owner = owner
        self._orders: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._results: queue.SimpleQueue[object] = queue.SimpleQueue()
        self._input = memoryview(b"")
        self._decoded = bytearray()
        self._started = self._input_ended = self._done = False

    def feed(self, data: bytes) -> Iterator[bytes]:
        if not self._started:
            self._started = True
            threading.Thread(target=self._decode, name="stapes-decoder", daemon=True).start()
        while not self._done:
            self._orders.put(data)
            data, result = b"", self._results.get()
            if isinstance(result, bytes):
                yield result
            elif result is self._HUNGRY:
                return
            else:
                self._done = True
                if isinstance(result, Exception):
                    raise result

    def finish(self) -> Iterator[bytes]:
        return self.feed(b"")

    def close(self) -> None:
        super().close()
        self._orders.put(b"")

    def read(self, count: int = -1) -> bytes:
        if not self._input and not self._input_ended:
            self._give_decoded()
            self._input = memoryview(self._give(self._HUNGRY))
            self._input_ended = not self._input
        data, self._input = self._input[:count], self._input[count:]
        return b"" if self.closed else bytes(data)

    def _give(self, result: object) -> bytes:
        if self.closed:
            return b""
        self._results.put(result)
        return self._orders.get()

    def _give_decoded(self) -> None:
        if self._decoded:
            decoded, self._decoded = bytes(self._decoded), bytearray()
            self._give(decoded)

    def _decode(self) -> None:
        from stapes.audio.files import AudioReader

        self._input = memoryview(self._orders.get())
        outcome = self._DONE
        try:
            with AudioReader(cast(IO[bytes], self), live=True) as reader:
                self._owner.format = RawFormat("pcm_f32le", reader.sample_rate, reader.channels)
                for block in reader.blocks(0):
                    if self.closed:
                        break
                    self._decoded += block.tobytes()
                    if len(self._decoded) >= block[:1].nbytes * reader.sample_rate:
                        self._give_decoded()
                self._give_decoded()
                self._owner.warnings += reader.warnings
        except Exception as error:
            outcome = error
        self._results.put(outcome)
