"""The stream that library users hold: audio in, events out, and no I/O."""

from typing import Any, TypeAlias

from numpy.typing import NDArray

from stapes.errors import StapesError
from stapes.events import Event
from stapes.streams import snapshot
from stapes.streams.options import StreamOptions
from stapes.streams.state import StreamState

Audio: TypeAlias = bytes | bytearray | memoryview | NDArray[Any]


class Stream:
    """Made by `Recognizer.stream` or `Recognizer.restore`. One thread uses it at a time."""

    def __init__(self, state: StreamState) -> None:
        self._state = state
        self._closed_because: str | None = None

    @property
    def options(self) -> StreamOptions:
        return self._state.options

    @property
    def duration(self) -> float:
        """The seconds of input taken in."""
        return self._state.duration

    @property
    def offset(self) -> int:
        """The input taken in, as bytes of the stream's encoding."""
        return self._state.offset(self._state.input.mark)

    def accept(self, audio: Audio) -> list[Event]:
        """Takes bytes in the stream's encoding, split anywhere, or an array of samples.

        An array is [n] or [n, channels], of floats in [-1, 1], int16 or int32. After an
        `AudioError` the stream goes on as if that audio had not been sent.
        """
        state = self._open_state()
        state.input.push(audio)
        return self._run(state)

    def flush(self) -> list[Event]:
        """Ends the utterance now, with every word heard so far. The stream goes on."""
        state = self._open_state()
        events = self._run(state)
        if copy := state.begin_flush(state.input.mark):
            events += self._run(copy)
            events += state.end_flush(copy)
        return events

    def finish(self) -> list[Event]:
        """Ends the stream and gives its last words."""
        state = self._open_state()
        events = self._run(state)
        self._closed_because = "has finished"
        state.end_input()
        return events + self._run(state) + state.close("end")

    def snapshot(self) -> bytes:
        """The whole state, for `Recognizer.restore` in any process with the same model."""
        state = self._open_state()
        return snapshot.pack(state.save(state.input.mark))

    def _hand_over(self) -> StreamState:
        state = self._open_state()
        self._closed_because = "belongs to an engine; use its handle"
        return state

    def _open_state(self) -> StreamState:
        if self._closed_because:
            raise StapesError(f"this stream {self._closed_because}")
        return self._state

    def _run(self, state: StreamState) -> list[Event]:
        events: list[Event] = []
        while state.can_step(state.input.received):
            (result,) = state.pipeline.step([state])
            if isinstance(result, StapesError):
                self._closed_because = f"has failed: {result}"
                raise result
            events += result
        return events
