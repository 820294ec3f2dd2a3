"""A stream's commands, each carried out when the steps reach its place in the input.

`Stream` and the engine both drive a stream in the same way: while `can_step`, step what `next_step`
gives, if anything, and then call `run`.
"""

from collections import deque
from collections.abc import Mapping
from typing import Any, Literal, TypeAlias

from stapes.events import Done, Event, Flushed, Notice, Saved, Synced
from stapes.streams.configuration import Configuration
from stapes.streams.input import Mark
from stapes.streams.state import StreamState

Command: TypeAlias = Literal["sync", "flush", "snapshot", "finish"] | Configuration


class CommandQueue:
    """One thread may push input and `add` commands while another steps and runs them."""

    def __init__(self, state: StreamState) -> None:
        self.current = state  # or, during a flush, its fork
        self.waiting: deque[tuple[Command, Mark]] = deque()
        self._state = state
        self.options = (state.next_configuration or state).options  # once all commands have run

    def configuration(self, changes: Mapping[str, Any]) -> Configuration:
        """A command that changes those options. Any thread may make one."""
        return Configuration.of(self._state.pipeline.search, self.options, changes)

    def add(self, command: Command) -> None:
        if isinstance(command, Configuration):
            self.options = command.options
        self.waiting.append((command, self._state.input.mark))

    def can_step(self) -> bool:
        return self.current.can_step(self._usable_samples())

    def next_step(self, events: list[Event]) -> StreamState | None:
        """None if there is too little input, or only silence. The gate may add events."""
        state, samples = self.current, self._usable_samples()
        if not state.can_step(samples):
            return None
        return state if not state.gate or state.gate.lets_step(state, samples, events) else None

    def _usable_samples(self) -> int:
        # Read first: audio that follows a command can only be counted after the command is queued.
        received = self._state.input.received
        return self.waiting[0][1].samples if self.waiting else received

    def run(self, notices: list[Notice]) -> None:
        """Carries out the commands whose audio has all been stepped."""
        state = self._state
        while self.waiting and not self.can_step():
            command, mark = self.waiting[0]
            if isinstance(command, Configuration):
                state.next_configuration = command
                state.configure_if_due()
            elif command == "sync":
                notices.append(Synced(state.processed))
            elif command == "snapshot":
                notices.append(Saved(state.save(mark).pack(), state.offset(mark)))
            elif command == "flush":
                if self.current is not state:
                    notices += state.end_flush(self.current)
                    self.current = state
                elif state.utterances:  # raw outputs have nothing to commit
                    self.current = state.begin_flush(mark)
                    continue
                notices.append(Flushed(round(mark.samples / state.input.rate, 6)))
            elif state.total_outputs is None:
                state.end_input()
                continue
            else:
                notices += [*state.close("end"), Done(state.duration)]
            self.waiting.popleft()
