"""Deciding, from measured lag and cost, whether one more stream fits.

Lag alone comes too late: a burst of callers is inside before it shows. So each window of time
has a quota of newcomers, set by how the last one went. Callers beyond it wait for the next
window while there is spare processor time, and are refused when there is none.
"""

import asyncio
import logging
import time
from collections.abc import Callable

from stapes.sessions.logs import log
from stapes.sessions.refusals import Busy

_WINDOW = 0.4  # seconds; long enough for a newcomer's first steps to show
_LONGEST_WAIT = 4.0
_CALM_DOWN = 2.0  # how long one bad window keeps newcomers out
_FULL = 0.85  # the share of processor time to fill
_BRIM = 0.95  # and to creep up to, one stream at a time
_CAREFUL = 0.6  # the share from which to go slowly
_ALWAYS_ADMITTED = 4  # so that a machine that is busy with other things still serves


class LoadMeter:
    def __init__(
        self,
        max_lag: float,
        cores: float,
        audio_per_cpu_second: float,
        clock: Callable[[], float] = time.monotonic,
        cpu_clock: Callable[[], float] = time.process_time,
    ) -> None:
        self.streams = 0
        self._max_lag, self._cores, self._speed = max_lag, cores, audio_per_cpu_second
        self._clock, self._cpu_clock = clock, cpu_clock
        self._quota = _FULL * cores * audio_per_cpu_second
        self._saturated = False
        self._lagging_until = 0.0
        self._begin_window()

    def record_batch(self, size: int, audio_seconds: float, waited: float) -> None:
        self._audio += audio_seconds
        self._waited += waited * size
        self._steps += size

    def record_wake_up(self, delay: float) -> None:
        """How long results waited for the event loop."""
        self._loop_delay += delay
        self._wake_ups += 1
        self._close_window_if_due()

    def try_admit(self) -> bool:
        """False means that the next window will tell. Raises `Busy` if that is hopeless."""
        self._close_window_if_due()
        if self._max_lag and self.streams >= _ALWAYS_ADMITTED:
            if self._clock() < self._lagging_until or (self._saturated and self._quota < 1):
                raise _busy()
            if self._quota < 1:
                return False
        self._quota -= 1
        self.streams += 1
        return True

    async def admit(self) -> None:
        deadline = self._clock() + _LONGEST_WAIT
        while not self.try_admit():
            if self._clock() > deadline:
                raise _busy()
            await asyncio.sleep(max(self._began + _WINDOW - self._clock(), 0) + 0.002)

    def release(self) -> None:
        self.streams -= 1
        self._quota += 1

    def _begin_window(self) -> None:
        self._began, self._cpu_began = self._clock(), self._cpu_clock()
        self._audio = self._waited = self._loop_delay = 0.0
        self._steps = self._wake_ups = 0

    def _close_window_if_due(self) -> None:
        now = self._clock()
        if (elapsed := now - self._began) < _WINDOW:
            return
        cpu = self._cpu_clock() - self._cpu_began
        lag = self._waited / max(self._steps, 1) + self._loop_delay / max(self._wake_ups, 1)
        if self._audio >= elapsed * _ALWAYS_ADMITTED and cpu > 0:
            self._speed = self._audio / cpu
        if lag > self._max_lag and elapsed < _CALM_DOWN:
            self._lagging_until = now + _CALM_DOWN
        busy = cpu / elapsed / self._cores
        self._saturated = busy >= _FULL
        self._quota = max(
            _FULL * self._cores * self._speed - self.streams,  # sees past uploads, which yield
            self.streams * (_FULL - busy),  # sees past streams that are open and silent
        )
        if busy > _CAREFUL:
            # Lag stays small until just before the edge, so its first rise is the warning.
            self._quota = 0 if lag > self._max_lag / 5 else self._quota / 2
        if lag < self._max_lag / 10 and busy < _BRIM:
            self._quota = max(self._quota, 1)  # batches grow, so a busy core still has room
        figures = {"lag": lag, "cpu": cpu / elapsed, "speed": self._speed, "quota": self._quota}
        rounded = {name: round(value, 3) for name, value in figures.items()}
        log("load", logging.DEBUG, streams=self.streams, **rounded)
        self._begin_window()


def _busy() -> Busy:
    return Busy("the server has all the streams that it can keep up with; try again shortly")
