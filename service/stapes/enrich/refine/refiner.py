"""The second pass's queue: live streams first, files when there is room."""

import logging
import os
import sys
import threading
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, InvalidStateError, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Self

from stapes.enrich.formatting import Formatting
from stapes.enrich.refine.models import prepare
from stapes.enrich.refine.rewriting import Reader, Rewriter, seconds_of
from stapes.enrich.refine.whisper import Whisper
from stapes.errors import DeviceError, OptionError
from stapes.events import Event, Final
from stapes.runtime.cpus import available_cpus
from stapes.search.options import Phrase, usable
from stapes.streams.options import StreamOptions
from stapes.streams.snapshot import Snapshot
from stapes.streams.stages import Chain

# Whisper drops the last words of a window that is full to its end.
_FILL_SECONDS = 28.0
_THREADS_PER_WORKER, _CUDA_WORKERS = 2, 4
_NICENESS = 10

_log = logging.getLogger("stapes")


@dataclass(eq=False)
class _Window:
    owner: "SecondPass"
    finals: list[Final] = field(default_factory=list)
    futures: list[Future[Final | None]] = field(default_factory=list)

    def has_room_for(self, final: Final) -> bool:
        return sum(map(seconds_of, [*self.finals, final])) <= _FILL_SECONDS


class Refiner:
    """One Whisper model, shared by any number of streams.

    Args:
        model: a name on the Hugging Face hub, such as `openai/whisper-base`, or a folder.
        device: `cpu`, `cuda`, or `auto` for CUDA where there is one.
        threads: on the CPU, for all windows together. The default follows the CPU quota.
        language: the code of the language spoken.
        queue: how many live windows may wait. Past that, finals go out unrefined.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] | Reader,
        *,
        device: str = "cpu",
        threads: int | None = None,
        language: str = "en",
        queue: int = 8,
    ) -> None:
        threads = available_cpus() if threads is None else threads
        if threads < 1 or queue < 1:
            raise OptionError("the second pass's threads and queue must be at least 1")
        self.language = language
        self.workers = max(threads // _THREADS_PER_WORKER, 1)
        if isinstance(model, str | os.PathLike):
            self.name, folder, self.device = os.fspath(model), prepare(model), _chosen(device)
            if self.device == "cuda":
                self.workers = _CUDA_WORKERS
            with ThreadPoolExecutor(1, initializer=_give_way) as loader:
                arguments = (
                    folder,
                    self.device,
                    language,
                    self.workers,
                    max(threads // self.workers, 1),
                )
                self._reader: Reader = loader.submit(Whisper, *arguments).result()
        else:
            self.name, self.device, self._reader = type(model).__name__, device, model
        self.counts: Counter[str] = Counter()
        """Finals so far, by outcome: refined, rejected, noise or overloaded."""
        self._capacity = queue
        self._changed = threading.Condition()
        self._live: deque[_Window] = deque()
        self._files: deque[_Window] = deque()
        self._is_closed = False
        self._threads = [
            threading.Thread(target=self._work, name="stapes-refiner", daemon=True)
            for _ in range(self.workers)
        ]
        for thread in self._threads:
            thread.start()

    @property
    def queued(self) -> int:
        return len(self._live) + len(self._files)

    def wanted(self, options: StreamOptions) -> bool:
        """False for a stream that opts out, or that Whisper cannot serve."""
        is_possible = not options.phrases and options.encoding != "features"
        if options.refine and not is_possible:
            raise OptionError("the second pass needs audio, and cannot keep to a list of phrases")
        return is_possible and options.refine is not False

    def open(
        self, options: StreamOptions | None = None, *, live: bool = True, saved: bytes | None = None
    ) -> "SecondPass":
        """For one channel of a stream that was opened with `keep_audio=True`.

        `saved` is from `SecondPass.save`, for a stream that goes on from a snapshot.
        """
        phrases: list[Phrase] = []
        usable(options.hotwords if options else (), phrases.append)
        hotwords = [phrase.words for phrase in phrases if phrase.boost != 0]
        return SecondPass(self, Rewriter(self._reader, hotwords), live, saved)

    def refine_all(self, events: Iterable[Event], options: StreamOptions) -> Iterator[Final]:
        """The refined finals among one recording's events. It blocks, and skips nothing."""
        second_pass = self.open(options, live=False)
        futures = []
        try:
            for event in events:
                if isinstance(event, Final):
                    futures.append(second_pass.submit(event))
                    if bottleneck := second_pass.bottleneck:
                        bottleneck.result()
            second_pass.flush()
            yield from filter(None, (future.result() for future in futures))
        finally:
            second_pass.cancel()

    def close(self) -> None:
        """Finishes the windows under way. Finals that still wait come back unrefined."""
        with self._changed:
            self._is_closed = True
            for window in [*self._live, *self._files]:
                window.owner.cancel()
            self._changed.notify_all()
        for thread in self._threads:
            thread.join()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _work(self) -> None:
        while window := self._next_window():
            owner = window.owner
            try:
                results = owner._rewriter.rewrite(window.finals, owner._previous)
            except Exception:
                _log.exception("the second pass failed, so the first pass stands")
                results = [replace(final, refined=False) for final in window.finals]
            with self._changed:
                self.counts.update(
                    "noise" if r is None else "refined" if r.refined else "rejected"
                    for r in results
                )
                owner._finish(window, results)
                self._changed.notify_all()
            del window, owner, results  # An idle worker holds no audio.

    def _next_window(self) -> _Window | None:
        with self._changed:
            while not self._is_closed:
                for queue in (self._live, self._files):
                    # A live window waits for its stream's previous one, which is its context.
                    ready = (w for w in queue if not w.owner.live or w is w.owner._windows[0])
                    if window := next(ready, None):
                        queue.remove(window)
                        return window
                self._changed.wait()
            return None


class SecondPass:
    """One channel's finals on their way through a `Refiner`. No method blocks.

    A live stream's finals are queued at once, and share a window only if they have to wait.
    A file's finals are held until they fill a window, or until `flush`, and are never skipped.
    """

    def __init__(
        self, refiner: Refiner, rewriter: Rewriter, live: bool, saved: bytes | None = None
    ) -> None:
        self.live = live
        self._refiner, self._rewriter = refiner, rewriter
        # A file's windows finish in any order.
        self._chain = Chain(Formatting(english=refiner.language == "en", in_order=live))
        if saved is not None:
            self._chain.load(Snapshot.unpack(saved))
        self._queue = refiner._live if live else refiner._files
        self._filling = _Window(self)
        self._windows: list[_Window] = []  # queued or under way
        self._previous: Final | None = None

    def submit(self, final: Final) -> Future[Final | None]:
        """The result is the rewrite, or the first pass formatted and with `refined=False`, or
        None where there was only noise. It carries no audio, and the future never fails."""
        if final.audio is None:
            raise OptionError("the second pass needs a stream opened with keep_audio=True")
        future: Future[Final | None] = Future()
        refiner = self._refiner
        with refiner._changed:
            last = self._windows[-1] if self._windows else None
            if self.live and last and last in self._queue and last.has_room_for(final):
                window = last
            elif refiner._is_closed or (self.live and self._is_overloaded()):
                refiner.counts["overloaded"] += 1
                self._resolve(future, replace(final, refined=False))
                return future
            else:
                if not self._filling.has_room_for(final):
                    self.flush()
                window = self._filling
            window.finals.append(final)
            window.futures.append(future)
            if self.live:
                self.flush()
        return future

    def save(self) -> Future[bytes]:
        """The state of the stages that follow Whisper, once the finals so far have passed them."""
        saved: Future[bytes] = Future()

        def pack(_: object = None) -> None:
            snapshot = Snapshot()
            self._chain.save(snapshot)
            with suppress(InvalidStateError):
                saved.set_result(snapshot.pack())

        with self._refiner._changed:
            if self.live and self._windows:
                self._windows[-1].futures[-1].add_done_callback(pack)
            else:
                pack()
        return saved

    @property
    def bottleneck(self) -> Future[Final | None] | None:
        """What to wait for before reading more of a file, if enough of it is queued."""
        with self._refiner._changed:
            is_ahead = len(self._windows) > self._refiner.workers
            return self._windows[0].futures[-1] if is_ahead else None

    def flush(self) -> None:
        """Queues the finals that are being held."""
        with self._refiner._changed:
            if self._refiner._is_closed:
                self.cancel()
            elif self._filling.finals:
                self._windows.append(self._filling)
                self._queue.append(self._filling)
                self._filling = _Window(self)
                self._refiner._changed.notify()

    def cancel(self) -> None:
        """Gives back, unrefined, every final that is not under way."""
        with self._refiner._changed:
            waiting = [window for window in self._windows if window in self._queue]
            for window in waiting:
                self._queue.remove(window)
            self._windows.append(self._filling)
            waiting.append(self._filling)
            self._filling = _Window(self)
            for window in waiting:
                self._finish(window, [replace(final, refined=False) for final in window.finals])

    def _is_overloaded(self) -> bool:
        """One stream, sent faster than real time, may take only half of the queue."""
        capacity = self._refiner._capacity
        own = sum(window.owner is self for window in self._queue)
        return len(self._queue) >= capacity or own >= (capacity + 1) // 2

    def _finish(self, window: _Window, results: list[Final | None]) -> None:
        self._windows.remove(window)
        if self.live and results:
            self._previous = results[-1]
        for future, result in zip(window.futures, results, strict=True):
            self._resolve(future, result)

    def _resolve(self, future: Future[Final | None], final: Final | None) -> None:
        if final:
            final = self._chain.rewrite(replace(final, audio=None))
        with suppress(InvalidStateError):  # Its caller has cancelled it.
            future.set_result(final)


def _chosen(device: str) -> str:
    import ctranslate2

    if device not in ("cpu", "cuda", "auto"):
        raise OptionError(f"device must be cpu, cuda or auto, not {device!r}")
    has_cuda = device != "cpu" and ctranslate2.get_cuda_device_count() > 0
    if device == "cuda" and not has_cuda:
        raise DeviceError("the second pass finds no CUDA device; use --device cpu")
    return "cuda" if has_cuda else "cpu"


def _give_way() -> None:
    """On Linux a priority belongs to a thread, and passes to the threads that it starts. So
    Whisper, loaded from this one, yields its cores to the streams."""
    if sys.platform == "linux":
        with suppress(OSError):
            os.nice(_NICENESS)
