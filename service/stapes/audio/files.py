"""Recordings in any common format, read block by block."""

import io
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, TYPE_CHECKING, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from stapes.audio import pcm
from stapes.audio.containers import byte_source, open_container
from stapes.audio.frames import FrameJoiner
from stapes.audio.wav import RawFormat, is_wav, read_wav_header
from stapes.errors import AudioError

if TYPE_CHECKING:
    from av import AudioFrame

Samples: TypeAlias = NDArray[np.float32]
AudioSource: TypeAlias = str | os.PathLike[str] | bytes | IO[bytes]

# Seconds. Shorter jumps of a timestamp are jitter, and longer ones are damage.
_SHORTEST_GAP, _LONGEST_GAP = 0.25, 600.0
_LENGTH_TOLERANCE = 0.25
_LIVE_SPOOL_LIMIT = 512 << 20


def read_audio(source: AudioSource, sample_rate: int = 16000) -> Samples:
    """A whole recording as mono float32 at `sample_rate`, exactly as a stream would hear it."""
    from stapes.audio.resample import resample

    with AudioReader(source) as reader:
        mono = [pcm.decode(b.tobytes(), "pcm_f32le", reader.channels) for b in reader.blocks(10)]
    return resample(
        np.concatenate([np.zeros(0, np.float32), *mono]), reader.sample_rate, sample_rate
    )


class AudioReader:
    """The sound of a path, of bytes, or of an open file or pipe, at its own rate.

    Errors and warnings start with `name`, which defaults to the path. `raw` describes headerless
    audio. With `live`, opening reads as little as it can.
    """

    def __init__(
        self,
        source: AudioSource,
        name: str | None = None,
        *,
        raw: RawFormat | None = None,
        live: bool = False,
    ) -> None:
        if name is None and isinstance(source, str | os.PathLike):
            name = os.fspath(source)
        self._prefix = f"{name}: " if name else ""
        self.warnings: list[str] = []
        """Complete once `blocks` has ended."""
        self._damaged_packets = 0
        self._stopped_early = False
        with ExitStack() as cleanup, self._named_errors():
            limit = _LIVE_SPOOL_LIMIT if live else None
            self._source = byte_source(_opened(source, cleanup), cleanup, limit)
            self._container = cleanup.enter_context(open_container(self._source, raw, live=live))
            tracks = [track for track in self._container.streams.audio if track.codec_context]
            if not tracks:
                raise AudioError("there is no sound track that can be decoded")
            self._track = max(tracks, key=lambda t: bool(t.disposition & t.disposition.default))
            self._track.codec_context.thread_count = 1
            self._frames = self._decoded_frames()
            # The first frame outranks the header, which can be wrong or silent about the format.
            self._first = next(self._frames, None)
            if self._first is None and (self._damaged_packets or self._stopped_early):
                raise AudioError("the audio is too damaged to decode")
            described = self._first or self._track.codec_context
            self._layout = described.layout
            self.sample_rate: int = described.sample_rate
            self.channels: int = described.layout.nb_channels
            if not self.sample_rate or not self.channels:
                raise AudioError("there is no audio after the header")
            self._origin = self._first.time if self._first else None
            if self._container.streams.video and self._container.start_time is not None:
                pictures_start = self._container.start_time / 1e6
                if _SHORTEST_GAP < (self._origin or 0) - pictures_start < _LONGEST_GAP:
                    self._origin = pictures_start
            self._expected = self._origin
            self.duration = self._declared_seconds()
            """Seconds that the header promises, if it does."""
            self._cleanup = cleanup.pop_all()

    @property
    def estimated_duration(self) -> float | None:
        """Seconds, perhaps guessed from the bit rate."""
        return self.duration or (self._container.duration or 0) / 1e6 or None

    def blocks(
        self, seconds: float = 1.0, start: float = 0.0, end: float | None = None
    ) -> Iterator[Samples]:
        """Float32 [frames, channels] in blocks of about `seconds`; 0 gives each as it decodes.

        A `start` seeks, which a pipe cannot.
        """
        first = round(start * self.sample_rate)
        last = sys.maxsize if end is None else round(end * self.sample_rate)
        pending: list[Samples] = []
        with self._named_errors():
            position, given = self._seek(start) if start else 0, first
            for piece in self._pieces(seconds):
                if position + len(piece) > first:
                    pending.append(piece[max(first - position, 0) : last - position])
                position += len(piece)
                if position >= last:
                    break
                if pending and position - given >= seconds * self.sample_rate:
                    yield pending[0] if len(pending) == 1 else np.concatenate(pending)
                    pending, given = [], position
            if pending:
                yield np.concatenate(pending)
            self._warn_of_losses(position / self.sample_rate, reached_end=position < last)

    def close(self) -> None:
        self._cleanup.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @contextmanager
    def _named_errors(self) -> Iterator[None]:
        import av

        try:
            yield
        except AudioError as error:
            raise AudioError(f"{self._prefix}{error}") from error
        except (OSError, av.FFmpegError) as error:
            raise AudioError(f"{self._prefix}{error.strerror or error}") from error

    def _seek(self, start: float) -> int:
        """Goes to a little before `start`, as decoders need a run-up. Gives the frame reached."""
        if self._origin is not None and self._track.time_base:
            target = self._origin + max(start - 1, 0)
            self._container.seek(int(target / self._track.time_base), stream=self._track)
            self._frames = self._decoded_frames()
            self._first = next(self._frames, None)
            time = self._first.time if self._first else None
            if time is not None and time - self._origin <= start:
                self._expected = time
                return round((time - self._origin) * self.sample_rate)
        raise AudioError(f"cannot seek to {start:.1f} s")

    def _decoded_frames(self) -> Iterator["AudioFrame"]:
        import av

        try:
            for packet in self._container.demux(self._track):
                try:
                    frames = packet.decode()
                except av.FFmpegError:
                    self._damaged_packets += 1
                else:
                    yield from frames
        except av.FFmpegError:
            self._stopped_early = True

    def _pieces(self, seconds: float) -> Iterator[Samples]:
        """Runs of about `seconds`, with silence where timestamps skip, so that times stay true."""
        frame, self._first = self._first, None
        joiner = FrameJoiner(self.sample_rate, self._layout.name, self.channels, seconds)
        expected = self._expected
        while frame is not None:
            if (time := frame.time) is not None:
                if expected is not None and _SHORTEST_GAP < time - expected < _LONGEST_GAP:
                    yield from joiner.flush()
                    missing = round((time - expected) * self.sample_rate)
                    for done in range(0, missing, self.sample_rate):
                        length = min(missing - done, self.sample_rate)
                        yield np.zeros((length, self.channels), np.float32)
                expected = time + frame.samples / frame.sample_rate
            yield from joiner.add(frame)
            frame = next(self._frames, None)
        yield from joiner.flush()

    def _declared_seconds(self) -> float | None:
        head, kind = self._source.head, self._container.format.name
        if is_wav(head):
            try:
                header = read_wav_header(head)
            except AudioError:
                return None  # FFmpeg reads some headers that break the rules.
            if header and header.format and header.audio_bytes:
                return header.audio_bytes / header.frame_bytes / header.format.sample_rate
            return None
        # Elsewhere FFmpeg may guess a length from the bit rate.
        counts_frames = kind == "mp3" and (b"Xing" in head or b"Info" in head)
        if not counts_frames and not kind.startswith(
            ("flac", "mov", "matroska", "aiff", "ogg", "wv")
        ):
            return None
        if self._track.duration and self._track.time_base:
            return float(self._track.duration * self._track.time_base)
        if self._container.duration and len(self._container.streams) == 1:
            return self._container.duration / 1e6
        return None

    def _warn_of_losses(self, seconds: float, *, reached_end: bool) -> None:
        is_ogg = self._container.format.name == "ogg"
        declared = self.duration if reached_end and not is_ogg else None
        if declared and seconds < declared - _LENGTH_TOLERANCE:
            loss = f"cut short: it holds {seconds:.1f} s of the {declared:.1f} s it declares"
        elif (self._stopped_early and not declared) or (
            is_ogg
            and reached_end
            and self._source.seekable()
            and self._source.ends_inside_ogg_page()
        ):
            loss = f"cut short or damaged after {seconds:.1f} s"
        elif self._damaged_packets:
            loss = f"cut short or damaged: {self._damaged_packets} packet(s) could not be decoded"
        else:
            return
        self.warnings.append(self._prefix + loss)


def _opened(source: AudioSource, cleanup: ExitStack) -> IO[bytes]:
    if isinstance(source, bytes | bytearray | memoryview):
        return io.BytesIO(source)
    if isinstance(source, str | os.PathLike):
        if "\0" in os.fspath(source):
            raise AudioError("a path cannot hold a NUL character")
        return cleanup.enter_context(Path(source).open("rb"))
    return source
