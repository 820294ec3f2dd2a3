"""The library's entry point: a loaded model, and the streams that it serves."""

import logging
import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import IO, TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from stapes.audio.signatures import is_container
from stapes.bundle import Bundle
from stapes.enrich import chain_for, format_recording, settle_speakers
from stapes.errors import OptionError, SnapshotError
from stapes.events import Event, Final, Output, Transcript
from stapes.recognizer.models import find_model, skips_silence, takes_formatting, twin_precision
from stapes.recognizer.released import is_successor, migration_of
from stapes.runtime.cpus import available_cpus
from stapes.runtime.loading import load_encoder
from stapes.streams.options import StreamOptions
from stapes.streams.pipeline import Pipeline
from stapes.streams.snapshot import Snapshot
from stapes.streams.state import StreamState
from stapes.streams.stream import Audio, Stream

if TYPE_CHECKING:
    from stapes.enrich.refine import Refiner

_MOST_THREADS = 1024
_DEFAULT_THREADS = 4  # one step is too small to share among more

_log = logging.getLogger("stapes")


class Recognizer:
    """Loads a model once. Any number of threads and streams can then share it.

    Args:
        model: a bundle's folder, or `hf:owner/name`. None is the embedded English model.
        device: `cpu`, `cuda`, or `auto` for CUDA where it works.
        threads: for one step of the network. The default follows the CPU quota.
        precision: `int8` (the CPU's default), `float32`, or `float16` (CUDA's default).
        kernel: `fused`, `fallback` for standard ONNX, or `auto` for the first that loads.
        refine: a Whisper model, such as `openai/whisper-base`, for a second pass in `transcribe`.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] | Bundle | None = None,
        *,
        device: str = "cpu",
        threads: int | None = None,
        precision: str | None = None,
        kernel: str = "auto",
        refine: str | os.PathLike[str] | None = None,
    ) -> None:
        if threads is None:
            threads = min(available_cpus(), _DEFAULT_THREADS)
        if type(threads) is not int or not 1 <= threads <= _MOST_THREADS:
            raise OptionError(
                f"threads must be a whole number from 1 to {_MOST_THREADS}, not {threads!r}"
            )
        if not isinstance(model, Bundle | None):
            model = find_model(model, twin_precision(device, precision, kernel))
        self.bundle = model if isinstance(model, Bundle) else Bundle.load(model)
        self.threads = threads
        encoder = load_encoder(self.bundle, device, threads, precision, kernel)
        self._pipeline = Pipeline(self.bundle, encoder, skips_silence=skips_silence(self.bundle))
        self._features = self._pipeline.extractor.config
        self.name = self.bundle.manifest.name
        self.device, self.kernel = encoder.device, encoder.kernel
        self.sample_rate = self._features.sample_rate
        self.chunk_seconds = self._pipeline.chunk_seconds
        self.can_stream = self._pipeline.can_stream
        self.takes_formatting = takes_formatting(self.bundle)
        self.refiner: Refiner | None = None
        if refine is not None:
            from stapes.enrich import refine as second_pass

            self.refiner = second_pass.Refiner(
                refine, device=self.device, threads=threads, language=None
            )

    def stream(
        self, options: StreamOptions | None = None, *, whole_file: bool = False, **changes: Any
    ) -> Stream:
        """Opens a stream. Keywords are fields of `StreamOptions`.

        `whole_file` says that results may wait for the end, which admits a model that cannot
        stream.
        """
        if not (self.can_stream or whole_file):
            raise OptionError(
                f"{self.name} cannot stream: {self.bundle.manifest.offline_reason}. "
                "Give it whole files instead"
            )
        options = self._options(options, changes)
        if options.refine and not options.keep_audio:
            raise OptionError(
                "refine=True needs Recognizer(refine=MODEL).transcribe, or a stream with "
                "keep_audio=True whose finals go to a Refiner"
            )
        if options.is_foreign_to(spoken := self.bundle.manifest.language):
            if not options.keep_audio or options.phrases:
                raise OptionError(
                    f"the model {self.name} recognises the language {spoken}, not "
                    f"{options.language!r}; other languages need a second pass, and take no phrases"
                )
            options = options.updated(partials=False, fillers=True)
        chain = chain_for(options, english=self.takes_formatting)
        return Stream(StreamState(self._pipeline, options, chain, whole_file=whole_file))

    def restore(self, snapshot: bytes) -> Stream:
        """Continues a stream from `Stream.snapshot`. Send it the input from its `offset` on."""
        saved = Snapshot.unpack(snapshot)
        if not self._takes(saved):
            raise SnapshotError(
                f"the snapshot was made with another model, or another version of {self.name}; "
                "restore it where that model is loaded"
            )
        try:
            options = saved.options()
            is_exact = saved.model == self._pipeline.fingerprint
            migration = None if is_exact else migration_of(saved, options)
            chain = chain_for(options, english=self.takes_formatting)
            return Stream(StreamState(self._pipeline, options, chain, saved, migration))
        except OptionError as error:
            raise SnapshotError(f"the snapshot's options cannot be used: {error}") from None

    def can_restore(self, snapshot: bytes) -> bool:
        """Whether this model made the snapshot, or takes over from the model that did."""
        return self._takes(Snapshot.unpack(snapshot))

    def transcribe(
        self,
        audio: str | os.PathLike[str] | bytes | IO[bytes] | NDArray[Any],
        options: StreamOptions | None = None,
        *,
        track: int | None = None,
        **changes: Any,
    ) -> Transcript:
        """A whole recording: a path, an open file, a file's bytes, or an array of samples.

        Bytes without a header are samples if `options`, `encoding` or `sample_rate` is given.
        `track` chooses among a file's sound tracks, counted from 0.
        """
        is_described = options is not None or bool({"encoding", "sample_rate"} & changes.keys())
        is_bytes = isinstance(audio, bytes | bytearray | memoryview)
        is_file = isinstance(audio, str | os.PathLike) or hasattr(audio, "read")
        source: Any = audio
        source = bytes(source) if is_bytes else source
        if is_file or (is_bytes and (not is_described or is_container(source))):
            return self._transcribe_file(source, options, changes, track)
        if track:
            raise OptionError(f"there is no sound track {track!r}; only a file can have several")
        shape: tuple[int, ...] = getattr(audio, "shape", ())
        if options is None and len(shape) == 2 and shape[1] <= 32:
            changes = {"channels": shape[1]} | changes
        return self._transcribe_pieces([source], self._options(options, changes))

    def describe(self) -> dict[str, Any]:
        """What is loaded and how it runs, as plain data."""
        manifest, pipeline = self.bundle.manifest, self._pipeline
        lookahead = manifest.delay_frames * manifest.stride + manifest.overlap_frames
        source = {"imported_from": manifest.imported_from} if manifest.imported_from else {}
        return {
            "name": self.name,
            "licence": manifest.licence,
            "fingerprint": pipeline.fingerprint,
            "device": self.device,
            "kernel": self.kernel,
            "threads": self.threads,
            "sample_rate": self.sample_rate,
            "features": self._features.kind,
            "feature_size": manifest.feature_size,
            "search": manifest.search["kind"],
            "can_stream": self.can_stream,
            "frame_ms": round(1000 * pipeline.frame_seconds, 3),
            "chunk_ms": round(1000 * self.chunk_seconds, 3),
            "lookahead_ms": round(1000 * lookahead * self._features.frame_seconds, 3),
            "state_bytes": pipeline.encoder.state_bytes,
            **source,
        }

    def _takes(self, saved: Snapshot) -> bool:
        model = saved.model
        return model == self._pipeline.fingerprint or is_successor(self.bundle, model)

    def _options(self, options: StreamOptions | None, changes: dict[str, Any]) -> StreamOptions:
        if options is None:
            takes_features = self._features.kind == "external"
            options = StreamOptions(encoding="features" if takes_features else "pcm_s16le")
        elif not isinstance(options, StreamOptions):
            raise OptionError(
                f"options must be a StreamOptions, not {type(options).__name__}; "
                "name single ones, as in sample_rate=8000"
            )
        return options.updated(**changes)

    def _transcribe_file(
        self, source: Any, options: StreamOptions | None, changes: dict[str, Any], track: int | None
    ) -> Transcript:
        from stapes.audio.files import AudioReader

        mix = changes.get("channel", getattr(options, "channel", None)) is None
        with AudioReader(source, track=track, mix=mix) as reader:
            found = {"sample_rate": reader.sample_rate, "channels": reader.channels}
            settings = self._options(options, changes | found | {"encoding": "pcm_f32le"})
            transcript = self._transcribe_pieces(reader.blocks(), settings)
        for warning in reader.warnings:
            _log.warning("%s", warning)
        return replace(transcript, warnings=tuple(reader.warnings))

    def _transcribe_pieces(self, pieces: Iterable[Audio], options: StreamOptions) -> Transcript:
        refiner = self.refiner if self.refiner and self.refiner.wanted(options) else None
        if refiner:
            options = refiner.options_for(options, self.bundle.manifest.language)
        formats, options = options.format and self.takes_formatting, options.updated(format=False)
        stream = self.stream(options, whole_file=True, partials=False, progress=False)
        for warning in stream.warnings:
            _log.warning("%s", warning)
        if refiner:
            events: list[Event] = list(refiner.refine_all(_events(stream, pieces), options))
        else:
            events = list(_events(stream, pieces))
        if self._pipeline.search:
            finals = [event for event in events if isinstance(event, Final)]
            if options.speakers:
                finals = list(settle_speakers(finals, options.speakers))
            return Transcript(
                stream.duration, tuple(format_recording(finals) if formats else finals)
            )
        none = np.zeros((0, self.bundle.manifest.output_size), np.float32)
        outputs = [event.values for event in events if isinstance(event, Output)]
        return Transcript(stream.duration, outputs=np.concatenate([none, *outputs]))


def _events(stream: Stream, pieces: Iterable[Audio]) -> Iterator[Event]:
    for piece in pieces:
        yield from stream.accept(piece)
    yield from stream.finish()
