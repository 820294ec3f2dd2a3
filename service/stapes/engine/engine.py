"""Steps many streams as batches, on worker threads."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Protocol, Self

from stapes.engine.handle import Callback, Handle
from stapes.errors import OptionError, StapesError
from stapes.events import Done, Failed, Notice
from stapes.streams.pipeline import Pipeline, Result, as_stapes_error
from stapes.streams.stream import Stream

_BURST_SECONDS = 2.0  # that a live stream may catch up on before it counts as bulk work
_BULK_SHARE = 8  # while live streams wait, at most one row in so many is bulk work

_log = logging.getLogger("stapes")


class LoadedModel(Protocol):
    """A `Recognizer`."""

    _pipeline: Pipeline


@dataclass
class Statistics:
    steps: int = 0
    batches: int = 0
    audio_seconds: float = 0.0  # a chunk for every step


class Engine:
    """It never waits to fill a batch: batches grow by themselves under load.

    Live streams take turns and go first. Files, and live streams that run ahead of real time,
    are bulk work: they get the rest, and a small share even when there is no rest.
    `on_batch(size, waited)` follows each batch's callbacks, with the longest time in seconds that
    a live stream in it waited for its turn.
    """

    def __init__(
        self,
        recognizer: LoadedModel,
        workers: int = 1,
        max_batch: int | None = None,
        on_batch: Callable[[int, float], object] | None = None,
    ) -> None:
        self._pipeline = pipeline = recognizer._pipeline
        if workers < 1 or (max_batch is not None and max_batch < 1):
            raise OptionError("an engine's workers and max_batch must be at least 1")
        self._max_batch = min(max_batch or pipeline.max_batch, pipeline.max_batch)
        self._on_batch = on_batch
        self.statistics = Statistics()
        self._changed = threading.Condition(threading.Lock())
        self._open: set[Handle] = set()
        self._live: deque[Handle] = deque()
        self._bulk: deque[Handle] = deque()
        self._is_closed = False
        self._workers = [
            threading.Thread(target=self._work, name=f"stapes-engine-{number}", daemon=True)
            for number in range(workers)
        ]
        for worker in self._workers:
            worker.start()

    @property
    def open_streams(self) -> int:
        return len(self._open)

    def open(self, stream: Stream, callback: Callback, live: bool = True) -> Handle:
        """Takes the stream over. `callback` gets its notices in order, on a worker thread."""
        if stream._state.pipeline is not self._pipeline:
            raise OptionError("the stream and the engine come from different recognizers")
        with self._changed:
            if self._is_closed:
                raise StapesError("the engine is closed")
            handle = Handle(stream._hand_over(), callback, live, self._wake)
            self._open.add(handle)
        if handle.has_work():
            self._wake(handle)
        return handle

    def close(self) -> None:
        """Stops the workers. Streams that are still open get `Failed`."""
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()
        for worker in self._workers:
            if worker is not threading.current_thread():
                worker.join()
        with self._changed:
            abandoned, self._open = self._open, set()
            self._live.clear()
            self._bulk.clear()
        for handle in abandoned:
            self._deliver(
                handle, [Failed(StapesError("the engine closed before the stream ended"))]
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _wake(self, handle: Handle) -> None:
        with self._changed:
            if handle.is_over:
                self._open.discard(handle)
            elif not handle.is_scheduled:
                handle.is_scheduled, handle.ready_since = True, time.monotonic()
                (self._live if handle.live else self._bulk).append(handle)
                self._changed.notify()

    def _work(self) -> None:
        while self._serve_a_batch():
            pass

    def _serve_a_batch(self) -> bool:
        with self._changed:
            while not (self._live or self._bulk or self._is_closed):
                self._changed.wait()
            if self._is_closed:
                return False
            now = time.monotonic()
            waited = now - self._live[0].ready_since if self._live else 0.0
            batch = self._choose(now)
            if self._live or self._bulk:
                self._changed.notify()
        stepping = [handle for handle in batch if not handle.is_over and handle.can_step()]
        results: dict[Handle, Result] = {}
        if stepping:
            stepped = self._pipeline.step([handle.current for handle in stepping])
            results = dict(zip(stepping, stepped, strict=True))
        with self._changed:
            self.statistics.steps += len(stepping)
            self.statistics.batches += bool(stepping)
            self.statistics.audio_seconds += len(stepping) * self._pipeline.chunk_seconds
        for handle in batch:
            if not handle.is_over:
                self._deliver(handle, self._notices(handle, results.get(handle, [])))
        self._put_back(batch, results)
        if self._on_batch:
            try:
                self._on_batch(len(stepping), waited)
            except Exception:
                _log.exception("the engine's on_batch failed")
        return True

    def _choose(self, now: float) -> list[Handle]:
        live, bulk, room = self._live, self._bulk, self._max_batch
        if not live:
            return [bulk.popleft() for _ in range(min(room, len(bulk)))]
        batch: list[Handle] = []
        overdue = now - self._pipeline.chunk_seconds
        while bulk and bulk[0].ready_since < overdue and len(batch) < room // _BULK_SHARE:
            batch.append(bulk.popleft())
        return batch + [live.popleft() for _ in range(min(room - len(batch), len(live)))]

    @staticmethod
    def _notices(handle: Handle, result: Result) -> list[Notice]:
        if isinstance(result, StapesError):
            return [Failed(result)]
        notices: list[Notice] = [*result]
        try:
            handle.run_commands(notices)
        except Exception as error:
            notices.append(Failed(as_stapes_error(error)))
        return notices

    def _deliver(self, handle: Handle, notices: list[Notice]) -> None:
        callback = handle.callback
        try:
            if notices:
                if isinstance(notices[-1], (Done, Failed)):
                    handle.cancel()  # first, so that it is no longer counted when its caller hears
                callback(notices)
            handle.release_waiters()
        except Exception:
            _log.exception("a stream's callback failed, so the stream is dropped")
            handle.is_over = True
            with suppress(Exception):
                handle.cancel()

    def _put_back(self, batch: list[Handle], stepped: dict[Handle, Result]) -> None:
        now, chunk = time.monotonic(), self._pipeline.chunk_seconds
        with self._changed:
            for handle in batch:
                if handle in stepped:
                    handle.due = min(max(handle.due, now - _BURST_SECONDS), now) + chunk
                # Cleared before the check: a push either sees this or is seen by it.
                handle.is_scheduled = False
                if not handle.is_over and handle.has_work():
                    handle.is_scheduled, handle.ready_since = True, now
                    is_bulk = not handle.live or (handle.due > now and handle.backlog > 2 * chunk)
                    (self._bulk if is_bulk else self._live).append(handle)
