"""A loaded model's parts, and the one step that takes a batch of streams through them."""

import logging
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stapes.bundle import Bundle
from stapes.errors import StapesError
from stapes.events import Event, Progress
from stapes.features.extractor import Extractor, normalize_utterance
from stapes.runtime.checks import checked_features, try_a_step
from stapes.runtime.interface import Batch, Encoder
from stapes.runtime.session import one_line
from stapes.search import Search, SearchSource, load_search
from stapes.search.settings import Timing
from stapes.streams.state import StreamState
from stapes.streams.utterances import SHORTEST_GAP_SECONDS

News = dict[int, list[Event] | StapesError]
"""By row of the batch. A row with nothing to report is left out."""

_log = logging.getLogger("stapes")


class Pipeline:
    """Threads may step at once, as long as no stream is in two steps."""

    def __init__(
        self, bundle: Bundle, encoder: Encoder[Any], *, skips_silence: bool = False
    ) -> None:
        """`skips_silence` is for the streams that leave that open."""
        self.skips_silence = skips_silence
        manifest = self.manifest = bundle.manifest
        self.encoder, self.fingerprint = encoder, bundle.fingerprint
        config = checked_features(manifest)
        self.can_stream = manifest.offline_reason is None
        self.extractor = Extractor(config)
        self.max_batch = encoder.max_batch if self.can_stream else 1
        self.chunk_seconds = manifest.chunk_frames * config.frame_seconds
        self.frame_seconds = manifest.stride * config.shift / config.sample_rate
        delay_steps = math.ceil(manifest.delay_frames / manifest.output_frames)
        self.lookahead_seconds = delay_steps * self.chunk_seconds
        # A pause can begin and end within one long step, so the search takes those in slices.
        self._slice = manifest.output_frames
        if round(self._slice * self.frame_seconds, 6) > SHORTEST_GAP_SECONDS:
            self._slice = max(1, int(SHORTEST_GAP_SECONDS / 4 / self.frame_seconds))
        source = SearchSource(manifest.search, bundle.tokens, self.frame_seconds, bundle.folder)
        self.timing = Timing.read(source)
        self.search: Search[Any] | None = None
        if manifest.search["kind"] != "raw":
            self.search = load_search(source)
        self._idle_batches: list[tuple[Batch[Any], int, int]] = []
        self._whole_spans = np.array([(0, manifest.output_frames)] * self.max_batch, np.int32)
        try_a_step(encoder, manifest)

    def step(self, streams: Sequence[StreamState]) -> News:
        """One step of up to `max_batch` streams. A stream that gets an error is finished."""
        try:
            if not self.can_stream:
                return {0: self._step_whole(streams[0])}
            try:
                buffers = self._idle_batches.pop()
            except IndexError:
                batch = self.encoder.new_batch()
                buffers = batch, batch.features.ctypes.data, batch.lengths.ctypes.data
            try:
                return self._step_in(streams, *buffers)
            finally:
                self._idle_batches.append(buffers)
        except Exception as error:
            return dict.fromkeys(range(len(streams)), as_stapes_error(error))

    def _step_in(
        self, streams: Sequence[StreamState], batch: Batch[Any], features: int, lengths: int
    ) -> News:
        jobs, data = zip(*[stream.input.take() for stream in streams], strict=True)
        self.extractor.extract(jobs, b"".join(data), self.manifest.window_frames, features, lengths)
        try:
            outputs = batch.run([stream.slot for stream in streams])
        except Exception:
            if len(streams) == 1:
                raise
            return self._step_apart(streams, batch)
        return self._decode(streams, outputs)

    def _step_apart(self, streams: Sequence[StreamState], batch: Batch[Any]) -> News:
        """Finds which rows broke a run, so that their neighbours go on."""
        news: News = {}
        for row, stream in enumerate(streams):
            batch.features[0], batch.lengths[0] = batch.features[row], batch.lengths[row]
            try:
                if result := self._decode([stream], batch.run([stream.slot])):
                    news[row] = result[0]
            except Exception as error:
                news[row] = as_stapes_error(error)
        return news

    def _step_whole(self, stream: StreamState) -> list[Event]:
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
            result = self._decode([stream], outputs[:, start : start + size]).get(0, [])
            if isinstance(result, StapesError):
                raise result
            events += result
        return events

    def _decode(self, streams: Sequence[StreamState], outputs: NDArray[np.float32]) -> News:
        frames = outputs.shape[1]
        spans = [stream.advance(frames) for stream in streams]
        news: News = {}
        if self.search is None:
            for row, (first, end) in enumerate(spans):
                if first < end:
                    news[row] = [streams[row].output(outputs[row, first:end])]
        else:
            are_whole = spans.count((0, self.manifest.output_frames)) == len(spans)
            table = self._whole_spans[: len(spans)] if are_whole else np.array(spans, np.int32)
            for first in range(0, frames, self._slice):
                end = first + self._slice
                part = table.clip(first, end) if self._slice < frames else table
                self.search.advance([stream.search for stream in streams], outputs, part)
                _find_endpoints(streams, news, show=end >= frames)
        for row, stream in enumerate(streams):
            if stream.reports_progress and isinstance(events := news.setdefault(row, []), list):
                events.append(Progress(stream.processed))
        return news


def _find_endpoints(streams: Sequence[StreamState], news: News, *, show: bool) -> None:
    for row, stream in enumerate(streams):
        events = news.get(row, [])
        if isinstance(events, list) and stream.utterances:
            try:
                stream.utterances.after_frames(events, stream.processed, show=show)
                if stream.next_configuration:
                    stream.configure_if_due()
            except Exception as error:
                news[row] = as_stapes_error(error)
            else:
                if events:
                    news[row] = events


def as_stapes_error(error: Exception) -> StapesError:
    if isinstance(error, StapesError):
        return error
    _log.error("a stream failed", exc_info=error)
    failure = StapesError(f"recognition failed: {one_line(error)}")
    failure.__cause__ = error
    return failure
