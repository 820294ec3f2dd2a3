"""A loaded model's parts, and the one step that takes a batch of streams through them."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stapes.bundle import Bundle
from stapes.errors import ModelError, StapesError
from stapes.events import Event
from stapes.features import FeatureConfig
from stapes.features.extractor import Extractor, normalize_utterance
from stapes.runtime.interface import Batch, Encoder
from stapes.runtime.session import one_line
from stapes.search import Search, SearchSource, load_search
from stapes.search.settings import Timing
from stapes.streams.state import StreamState

Result = list[Event] | StapesError

_log = logging.getLogger("stapes")


class Pipeline:
    """Threads may step at once, as long as no stream is in two steps."""

    def __init__(self, bundle: Bundle, encoder: Encoder[Any]) -> None:
        manifest = self.manifest = bundle.manifest
        self.encoder, self.fingerprint = encoder, bundle.fingerprint
        config = FeatureConfig.from_json(dict(manifest.features))
        if config.bins != manifest.feature_size:
            raise ModelError(
                f"{manifest.name} takes frames of {manifest.feature_size} values, but its "
                f"features have {config.bins} bins"
            )
        self.can_stream = manifest.offline_reason is None
        if self.can_stream and config.normalization == "utterance":
            raise ModelError(
                f"{manifest.name} streams, so it cannot normalise over the whole utterance; "
                "use running_scalar or fixed"
            )
        self.extractor = Extractor(config)
        self.max_batch = encoder.max_batch if self.can_stream else 1
        self.chunk_seconds = manifest.chunk_frames * config.frame_seconds
        self.frame_seconds = manifest.stride * config.shift / config.sample_rate
        source = SearchSource(manifest.search, bundle.tokens, self.frame_seconds, bundle.folder)
        self.timing = Timing.read(source)
        self.search: Search[Any] | None = None
        if manifest.search["kind"] != "raw":
            self.search = load_search(source)
        self._idle_batches: list[tuple[Batch[Any], int, int]] = []
        self._whole_spans = np.array([(0, manifest.output_frames)] * self.max_batch, np.int32)
        self._try_a_step()

    def _try_a_step(self) -> None:
        """A graph that does not fit its manifest fails now, not in the first stream."""
        manifest = self.manifest
        try:
            if self.can_stream:
                batch = self._new_batch()
                batch[0].run([self.encoder.new_slot()])
                self._idle_batches.append(batch)
            else:
                frames = manifest.offline_frames(manifest.chunk_frames)
                silence = np.zeros((1, frames, manifest.feature_size), np.float32)
                shape = self.encoder.run_whole(silence, manifest.chunk_frames).shape
                if shape != (1, frames // manifest.stride, manifest.output_size):
                    raise ValueError(f"{frames} frames give an output of shape {list(shape)}")
        except StapesError:
            raise
        except Exception as error:
            raise ModelError(
                f"the graph of {manifest.name} does not run as its manifest says: {one_line(error)}"
            ) from error

    def _new_batch(self) -> tuple[Batch[Any], int, int]:
        batch = self.encoder.new_batch()
        return batch, batch.features.ctypes.data, batch.lengths.ctypes.data

    def step(self, streams: Sequence[StreamState]) -> list[Result]:
        """One step of up to `max_batch` streams. A stream that gets an error is finished."""
        try:
            if not self.can_stream:
                return [self._step_whole(streams[0])]
            try:
                buffers = self._idle_batches.pop()
            except IndexError:
                buffers = self._new_batch()
            try:
                return self._step_in(streams, *buffers)
            finally:
                self._idle_batches.append(buffers)
        except Exception as error:
            return [as_stapes_error(error)] * len(streams)

    def _step_in(
        self, streams: Sequence[StreamState], batch: Batch[Any], features: int, lengths: int
    ) -> list[Result]:
        jobs, data = zip(*[stream.input.take() for stream in streams], strict=True)
        self.extractor.extract(jobs, b"".join(data), self.manifest.chunk_frames, features, lengths)
        try:
            outputs = batch.run([stream.slot for stream in streams])
        except Exception:
            if len(streams) == 1:
                raise
            return self._step_apart(streams, batch)
        return self._decode(streams, outputs)

    def _step_apart(self, streams: Sequence[StreamState], batch: Batch[Any]) -> list[Result]:
        """Finds which rows broke a run, so that their neighbours go on."""
        results: list[Result] = []
        for row, stream in enumerate(streams):
            batch.features[0], batch.lengths[0] = batch.features[row], batch.lengths[row]
            try:
                results += self._decode([stream], batch.run([stream.slot]))
            except Exception as error:
                results.append(as_stapes_error(error))
        return results

    def _step_whole(self, stream: StreamState) -> Result:
        count = stream.input.total_frames or 0
        frames = self.manifest.offline_frames(count)
        features = np.empty((1, frames, self.manifest.feature_size), np.float32)
        length = np.empty(1, np.int32)
        job, data = stream.input.take()
        self.extractor.extract([job], bytes(data), frames, features.ctypes.data, length.ctypes.data)
        if self.extractor.config.normalization == "utterance":
            normalize_utterance(features[0, :count])
        outputs, size = self.encoder.run_whole(features, count), self.manifest.output_frames
        events: list[Event] = []
        for start in range(0, outputs.shape[1], size):  # in pieces, so that pauses end utterances
            (result,) = self._decode([stream], outputs[:, start : start + size])
            if isinstance(result, StapesError):
                return result
            events += result
        return events

    def _decode(self, streams: Sequence[StreamState], outputs: NDArray[np.float32]) -> list[Result]:
        frames = outputs.shape[1]
        spans = [stream.advance(frames) for stream in streams]
        if self.search:
            searches = [stream.utterances.search for stream in streams if stream.utterances]
            are_whole = spans.count((0, self.manifest.output_frames)) == len(spans)
            table = self._whole_spans[: len(spans)] if are_whole else np.array(spans, np.int32)
            self.search.advance(searches, outputs, table)
        results: list[Result] = []
        for row, stream in enumerate(streams):
            try:
                values = None if self.search else outputs[row, slice(*spans[row])]
                results.append(stream.events_of_step(values))
            except Exception as error:
                results.append(as_stapes_error(error))
        return results


def as_stapes_error(error: Exception) -> StapesError:
    if isinstance(error, StapesError):
        return error
    _log.error("a stream failed", exc_info=error)
    failure = StapesError(f"recognition failed: {one_line(error)}")
    failure.__cause__ = error
    return failure
