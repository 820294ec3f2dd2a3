"""All that one stream is: its input, its slot in the network, and its open utterance."""

import dataclasses
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from stapes.errors import OptionError, SnapshotError
from stapes.events import Event, Output, Progress, Reason
from stapes.streams.input import Mark, StreamInput
from stapes.streams.options import StreamOptions
from stapes.streams.snapshot import Parts
from stapes.streams.utterances import Utterances

if TYPE_CHECKING:
    from stapes.streams.pipeline import Pipeline


class StreamState:
    def __init__(
        self, pipeline: "Pipeline", options: StreamOptions, saved: Parts | None = None
    ) -> None:
        self.pipeline, self.options = pipeline, options
        manifest, encoder = pipeline.manifest, pipeline.encoder
        chunk = manifest.chunk_frames if pipeline.can_stream else None
        self.input = StreamInput(pipeline.extractor, options, chunk)
        if saved:
            self.input.load(saved)
        self.slot = encoder.new_slot(saved.blob("state", encoder.state_bytes) if saved else None)
        # The index that the network's next output has in the recording; negative during the delay.
        self.position = self.input.frame // manifest.stride - manifest.delay_frames
        self.total_outputs: int | None = None  # known at the end
        self.utterances: Utterances | None = None
        wanted = options.for_search()
        if pipeline.search is None:
            if wanted.hotwords or wanted.phrases or wanted.alternatives:
                raise OptionError(
                    f"{manifest.name} gives raw outputs, not words, so it takes no hotwords, "
                    "phrases or alternatives"
                )
        elif saved:
            search = pipeline.search.restore(saved.blob("search"), wanted)
            saved.require(search.frames == max(0, self.position), "search")
            self.utterances = Utterances(search, pipeline.timing, options, self.input)
            self.utterances.load(saved)
        else:
            search = pipeline.search.start(wanted)
            self.utterances = Utterances(search, pipeline.timing, options, self.input)

    @property
    def duration(self) -> float:
        return round(self.input.received / self.input.rate, 6)

    @property
    def processed(self) -> float:
        return round(self.input.used / self.input.rate, 6)

    def offset(self, mark: Mark) -> int:
        return mark.samples * self.input.sample_bytes + len(mark.spare)

    def can_step(self, samples: int) -> bool:
        """With the input up to `samples`, or after the end while the lookahead drains."""
        if self.total_outputs is None:
            return self.input.needed <= samples
        return max(0, self.position) < self.total_outputs

    def advance(self, frames: int) -> tuple[int, int]:
        """Counts a step's output frames, and gives the span of those that mean something."""
        position = self.position
        self.position = position + frames
        if position >= 0 and self.total_outputs is None:
            return 0, frames
        first = min(frames, max(0, -position))
        if self.total_outputs is None:
            return first, frames
        return first, max(first, min(frames, self.total_outputs - position))

    def events_of_step(self, values: NDArray[Any] | None) -> list[Event]:
        """`values` are the step's valid outputs, for a model with no search."""
        events: list[Event] = []
        processed = self.processed
        if self.utterances:
            self.utterances.after_step(events, processed)
        elif values is not None and len(values):
            end = min(self.position, self.total_outputs or self.position)
            start = round((end - len(values)) * self.pipeline.frame_seconds, 6)
            events.append(Output(values.copy(), start, processed))
        if self.options.progress:
            events.append(Progress(processed))
        return events

    def end_input(self) -> None:
        self.input.end()
        self.total_outputs = self.pipeline.manifest.output_length(self.input.total_frames or 0)

    def close(self, reason: Reason) -> list[Event]:
        """The last events, once the lookahead has drained."""
        events: list[Event] = []
        if self.utterances:
            self.utterances.close(reason, events, self.duration)
        return events

    def begin_flush(self, mark: Mark) -> "StreamState | None":
        """A copy that ends at the mark, to be stepped dry. Raw outputs have nothing to commit."""
        if self.utterances is None:
            return None
        quiet = dataclasses.replace(self.options, progress=False, partials=False)
        copy = StreamState(self.pipeline, quiet, self.save(mark))
        copy.end_input()
        return copy

    def end_flush(self, copy: "StreamState") -> list[Event]:
        events = copy.close("flush")
        assert self.utterances and copy.utterances
        self.utterances.follow_flush(copy.utterances)
        return events

    def save(self, mark: Mark) -> Parts:
        options = {name: getattr(self.options, name) for name in self.options.__dataclass_fields__}
        parts = Parts({"model": self.pipeline.fingerprint, "options": options})
        parts.blobs["state"] = self.pipeline.encoder.read(self.slot)
        self.input.save(parts, mark)
        if self.utterances:
            self.utterances.save(parts)
        return parts

    @classmethod
    def restore(cls, pipeline: "Pipeline", parts: Parts) -> "StreamState":
        if parts.text("model") != pipeline.fingerprint:
            raise SnapshotError(
                f"the snapshot was made with another model, or another version of "
                f"{pipeline.manifest.name}; restore it where that model is loaded"
            )
        options = parts.values.get("options")
        if not isinstance(options, dict):
            raise SnapshotError("the snapshot is inconsistent: it has no options")
        try:
            return cls(pipeline, StreamOptions().updated(**options), parts)
        except OptionError as error:
            raise SnapshotError(f"the snapshot's options cannot be used: {error}") from None
