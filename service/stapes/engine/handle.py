"""A stream inside an engine: callers queue audio and commands, and a worker carries them out."""

import math
import threading
from collections import deque
from collections.abc import Callable
from typing import Literal, TypeAlias

from stapes.errors import StapesError
from stapes.events import Done, Flushed, Notice, Saved, Synced
from stapes.streams import snapshot
from stapes.streams.input import Mark
from stapes.streams.state import StreamState
from stapes.streams.stream import Audio

Callback: TypeAlias = Callable[[list[Notice]], object]
_Command: TypeAlias = Literal["sync", "flush", "snapshot", "finish"]


def _ignore(notices: list[Notice]) -> None:
    pass


class Handle:
    """Nothing here blocks but `wait_below`. Calls take effect in order; make them from one
    thread at a time. Once the stream has failed or been cancelled, they do nothing.
    """

    def __init__(
        self, state: StreamState, callback: Callback, live: bool, wake: Callable[["Handle"], None]
    ) -> None:
        self.live = live
        self._state, self._input, self._wake = state, state.input, wake
        self._commands: deque[tuple[_Command, Mark]] = deque()
        self._finishing = False
        self._waiters: list[tuple[float, Callable[[], object]]] = []
        self._waiters_lock = threading.Lock()
        # The rest belongs to the engine.
        self.callback = callback
        self.current = state  # or, during a flush, its copy
        self.is_over = False
        self.is_scheduled = False
        self.ready_since = 0.0
        self.due = 0.0  # when a real-time sender would have sent what has been stepped

    @property
    def backlog(self) -> float:
        """Seconds pushed and not yet stepped. It is under a chunk once the engine has caught up."""
        return (self._input.received - self._input.used) / self._input.rate

    def push(self, audio: Audio) -> None:
        """As `Stream.accept`. Unusable audio raises `AudioError` here, and harms nothing."""
        if self._finishing:
            raise StapesError("this stream has finished")
        if self.is_over:
            return
        source = self._input
        source.push(audio)
        if not self.is_scheduled and source.received >= source.needed:
            self._wake(self)

    def sync(self) -> None:
        """`Synced` comes after the events of all that was pushed before."""
        self._request("sync")

    def flush(self) -> None:
        """As `Stream.flush`; `Flushed` follows its events."""
        self._request("flush")

    def snapshot(self) -> None:
        """`Saved` comes with the state after all that was pushed before."""
        self._request("snapshot")

    def finish(self) -> None:
        """As `Stream.finish`; `Done` follows its events."""
        self._request("finish")
        self._finishing = True

    def cancel(self) -> None:
        """Drops the stream. At most a callback that is already under way still comes."""
        self.is_over = True
        self.callback = _ignore  # its owner often holds the handle, which would make a cycle
        self._wake(self)
        self.release_waiters()

    def when_below(self, seconds: float, callback: Callable[[], object]) -> None:
        """Calls once, from any thread, when the backlog is that small or can shrink no more."""
        with self._waiters_lock:
            self._waiters.append((seconds, callback))
        self.release_waiters()

    def wait_below(self, seconds: float, timeout: float | None = None) -> bool:
        below = threading.Event()
        self.when_below(seconds, below.set)
        return below.wait(timeout)

    def _request(self, command: _Command) -> None:
        if self._finishing:
            raise StapesError("this stream has finished")
        if not self.is_over:
            self._commands.append((command, self._input.mark))
            self._wake(self)

    # What follows is for the engine.

    def has_work(self) -> bool:
        return bool(self._commands) or self._input.received >= self._input.needed

    def can_step(self) -> bool:
        # Read first: audio that follows a command can only be counted after the command is queued.
        received = self._input.received
        return self.current.can_step(self._commands[0][1].samples if self._commands else received)

    def run_commands(self, notices: list[Notice]) -> None:
        """Carries out those whose audio has all been stepped."""
        state = self._state
        while self._commands and not self.can_step():
            command, mark = self._commands[0]
            if command == "sync":
                notices.append(Synced(state.processed))
            elif command == "snapshot":
                notices.append(Saved(snapshot.pack(state.save(mark)), state.offset(mark)))
            elif command == "flush":
                if self.current is not state:
                    notices += state.end_flush(self.current)
                    self.current = state
                elif copy := state.begin_flush(mark):
                    self.current = copy
                    continue
                notices.append(Flushed(round(mark.samples / self._input.rate, 6)))
            elif state.total_outputs is None:
                state.end_input()
                continue
            else:
                notices += [*state.close("end"), Done(state.duration)]
            self._commands.popleft()

    def release_waiters(self) -> None:
        if not self._waiters:
            return
        is_stuck = self.is_over or self._input.received < self._input.needed
        backlog = -math.inf if is_stuck else self.backlog
        with self._waiters_lock:
            released = [callback for seconds, callback in self._waiters if backlog <= seconds]
            self._waiters = [waiter for waiter in self._waiters if backlog > waiter[0]]
        for callback in released:
            callback()
