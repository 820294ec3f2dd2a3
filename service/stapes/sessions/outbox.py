"""From the engine's threads to a session's reader: waking, ordering and merging events."""

import asyncio
import contextlib
import time
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from stapes.events import (
    Done,
    Event,
    Failed,
    Final,
    Flushed,
    Notice,
    Partial,
    Progress,
    Saved,
    Synced,
)
from stapes.sessions.second_pass import SecondPass, Withdrawn

_BEHIND = 512  # unread events from which only the newest partial is kept
_FULL = 4096  # unread events from which no more audio is taken


@dataclass(frozen=True, slots=True)
class Checkpoint:
    """Every channel's snapshot, and how many finals each had given by then."""

    streams: tuple[bytes, ...]
    finals: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Snapshot:
    """What a client needs to continue elsewhere, and how much of its input that covers."""

    text: str
    offset: int
    flushes: int


@dataclass(frozen=True, slots=True)
class Caution:
    """Something that the client should know, such as audio that was cut short."""

    code: str
    message: str


SessionEvent: TypeAlias = Event | Synced | Flushed | Done | Snapshot | Caution
Item: TypeAlias = SessionEvent | Checkpoint | Withdrawn | BaseException
_Refining: TypeAlias = asyncio.Future[Final | Withdrawn]


class Courier:
    """Carries the results of all streams to the event loop, with one wake-up for a batch."""

    def __init__(self, on_wake_up: Callable[[float], None]) -> None:
        self._loop = asyncio.get_running_loop()
        self._on_wake_up = on_wake_up
        self._parcels: deque[tuple[Outbox, int, Sequence[Notice]]] = deque()
        self._called = False

    def carry(self, outbox: "Outbox", channel: int, notices: Sequence[Notice]) -> None:
        self._parcels.append((outbox, channel, notices))
        if not self._called:
            self._called = True
            with contextlib.suppress(RuntimeError):  # the loop has closed
                self._loop.call_soon_threadsafe(self._hand_out, time.monotonic())

    def _hand_out(self, called_at: float) -> None:
        self._called = False
        for _ in range(len(self._parcels)):
            outbox, channel, notices = self._parcels.popleft()
            outbox.deliver(channel, notices)
        self._on_wake_up(time.monotonic() - called_at)


class Outbox:
    """The unread events of one session, as (channel, event).

    A barrier (`Synced`, `Flushed`, `Checkpoint`, `Done`) comes once, after all channels have
    reached it. Finals and barriers wait in line for the second pass; other events do not.
    """

    def __init__(self) -> None:
        self.second_pass: SecondPass | None = None
        self.unanswered = 0  # barriers asked for and not yet reached
        self.changed = asyncio.Event()  # set when a sender that waits should look again
        self.away_since: float | None = time.monotonic()  # None while the reader waits
        self.expect([0])
        self._unread: deque[tuple[int, Item]] = deque()
        self._in_line: deque[tuple[int, Item | _Refining]] = deque()
        self._arrived = asyncio.Event()

    def expect(self, finals: Sequence[int]) -> None:
        """Sets the channels, by the number of finals that each gave before."""
        self._finals = list(finals)
        self._barriers: defaultdict[type, list[deque[tuple[Notice, int]]]] = defaultdict(
            lambda: [deque() for _ in finals]
        )

    @property
    def full(self) -> bool:
        return len(self._unread) >= _FULL

    def deliver(self, channel: int, notices: Sequence[Notice]) -> None:
        unread = self._unread
        for notice in notices:
            if isinstance(notice, Partial | Progress):
                if len(unread) >= _BEHIND:
                    if isinstance(notice, Progress):
                        continue
                    self._drop_last_partial(channel)
                unread.append((channel, notice))
            elif isinstance(notice, Final):
                self._finals[channel] += 1
                second = self.second_pass
                self.put(second.submit(channel, notice) if second else notice, channel)
            elif isinstance(notice, Synced | Flushed | Saved | Done):
                self._reach(channel, notice)
            elif isinstance(notice, Failed):
                self.put(notice.error)
            else:
                unread.append((channel, notice))
        self._arrived.set()

    def put(self, item: Item | _Refining, channel: int = 0) -> None:
        """Adds an item behind the finals that are being refined."""
        self._in_line.append((channel, item))
        if isinstance(item, asyncio.Future):
            item.add_done_callback(self._advance_line)
        else:
            self._advance_line()

    def interrupt(self, error: BaseException) -> None:
        self._unread.appendleft((0, error))
        self._arrived.set()

    async def take(self) -> tuple[int, Item]:
        while not self._unread:
            self.away_since = None
            self._arrived.clear()
            await self._arrived.wait()
        self.away_since = time.monotonic()
        if len(self._unread) == _FULL:
            self.changed.set()
        return self._unread.popleft()

    def close(self) -> None:
        if self.second_pass:
            self.second_pass.cancel()
            self.second_pass = None
        while self._in_line:
            if isinstance(item := self._in_line.pop()[1], asyncio.Future):
                item.cancel()
        self._unread.clear()

    def _advance_line(self, _: object = None) -> None:
        while self._in_line:
            channel, item = self._in_line[0]
            if isinstance(item, asyncio.Future):
                if not item.done():
                    return
                item = item.exception() or item.result()
            self._in_line.popleft()
            self._unread.append((channel, item))
            self._arrived.set()

    def _drop_last_partial(self, channel: int) -> None:
        for back in range(1, len(self._finals) + 1):
            its_channel, item = self._unread[-back]
            if its_channel == channel:
                if isinstance(item, Partial):
                    del self._unread[-back]
                return

    def _reach(self, channel: int, barrier: Synced | Flushed | Saved | Done) -> None:
        if self.second_pass and isinstance(barrier, Done):
            self.second_pass.flush(channel)
        waiting = self._barriers[type(barrier)]
        waiting[channel].append((barrier, self._finals[channel]))
        if not all(waiting):
            return
        notices, finals = zip(*(queue.popleft() for queue in waiting), strict=True)
        self.unanswered -= 1
        self.changed.set()
        if isinstance(barrier, Saved):
            self.put(Checkpoint(tuple(saved.snapshot for saved in notices), finals))
        else:
            self.put(barrier)
