"""The second pass's queue: live streams first, files when there is room."""

import functools
import logging
import math
import os
import sys
import threading
import time
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, InvalidStateError, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Self

from stapes.enrich.formatting import Formatting
from stapes.enrich.refine.models import prepare
from stapes.enrich.refine.rewriting import Reader, Rewriter, context_after, seconds_of
from stapes.enrich.refine.whisper import Whisper
from stapes.errors import DeviceError, OptionError, StapesError
from stapes.events import Event, Final
from stapes.runtime.cpus import available_cpus
from stapes.search.options import Phrase, usable
from stapes.streams.options import StreamOptions, language_code
from stapes.streams.snapshot import Snapshot
from stapes.streams.stages import Chain
from stapes.text.fillers import without_fillers

# Whisper drops the last words of a window that is full to its end.
_FILL_SECONDS = 28.0
_THREADS_PER_WORKER, _CUDA_WORKERS = 2, 4
_NICENESS = 10

_log = logging.getLogger("stapes")


@dataclass(eq=False)
class _Window:
    owner: "SecondPass"
    rewriter: Rewriter
    finals: list[Final] = field(default_factory=list)
    futures: list[Future[Final | None]] = field(default_factory=list)
    # On the monotonic clock: when its time is half gone, and when the first pass goes out.
    stale_at: float = math.inf
    due_at: float = math.inf

    def unrefined(self) -> list[Final | None]:
        return [replace(final, refined=False) for final in self.finals]

    def has_room_for(self, final: Final) -> bool:
        """It takes the first pass's words to check that each final got its own share."""
        finals = [*self.finals, final]
        return all(each.words for each in finals) and sum(map(seconds_of, finals)) <= _FILL_SECONDS


class Refiner:
    """One Whisper model, shared by any number of streams.

    Args:
        model: a name on the Hugging Face hub, such as `openai/whisper-base`, or a folder.
        device: `cpu`, `cuda`, or `auto` for CUDA where there is one.
        threads: on the CPU, for all windows together. The default follows the CPU quota.
        language: the code of the language spoken, for streams that name none. None is the
            language of their first pass.
        queue: how many live finals may wait. Past that, they go out unrefined.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] | Reader,
        *,
        device: str = "cpu",
        threads: int | None = None,
        language: str | None = "en",
        queue: int = 8,
    ) -> None:
        threads = available_cpus() if threads is None else threads
        if threads < 1 or queue < 1:
            raise OptionError("the second pass's threads and queue must be at least 1")
        self.language = language and language_code(language)
        self.workers = max(threads // _THREADS_PER_WORKER, 1)
        if isinstance(model, str | os.PathLike):
            self.name, folder, self.device = os.fspath(model), prepare(model), _chosen(device)
            if self.device == "cuda":
                self.workers = _CUDA_WORKERS
            with ThreadPoolExecutor(1, initializer=_give_way) as loader:
                arguments = folder, self.device, self.workers, max(threads // self.workers, 1)
                self._reader: Reader = loader.submit(Whisper, *arguments).result()
        else:
            self.name, self.device, self._reader = type(model).__name__, device, model
        self.languages = self._reader.languages
        self._check(self.language or "en")
        self.counts: Counter[str] = Counter()
        """Finals so far, by outcome: refined, rejected, noise, overloaded or late."""
        self._capacity = queue
        self._changed = threading.Condition()
        self._live: deque[_Window] = deque()
        self._patient: deque[_Window] = deque()  # of files and fast senders
        self._timed: set[_Window] = set()  # with a deadline, queued or under way
        self._is_closed = False
        self._threads = [
            threading.Thread(target=target, name="stapes-refiner", daemon=True)
            for target in (self._keep_time, *[self._work] * self.workers)
        ]
        for thread in self._threads:
            thread.start()

    @property
    def queued(self) -> int:
        return len(self._live) + len(self._patient)

    def wanted(self, options: StreamOptions) -> bool:
        """False for a stream that opts out, or that Whisper cannot serve."""
        is_possible = not options.phrases and options.encoding != "features"
        if options.refine and not is_possible:
            raise OptionError("the second pass needs audio, and cannot keep to a list of phrases")
        return is_possible and options.refine is not False

    def options_for(
        self, options: StreamOptions, spoken: str | None, *, live: bool = False
    ) -> StreamOptions:
        """What to open a stream with, on a model whose language is `spoken`. Its finals go to
        `open` if the result has `keep_audio`."""
        # A live stream with phrases can be configured to have none.
        if not (self.wanted(options) or (live and self.wanted(options.updated(phrases=())))):
            return options
        own = language_code(spoken or "en")
        language = options.language or (own if options.phrases else self.language or own)
        if language == own and own not in self.languages and not options.refine:
            return options  # Of a server's several models, Whisper may not know one's language.
        self._check(language)
        if {language, own, self.language or "en"} != {"en"}:
            options = options.updated(language=language)
        if options.phrases and options.is_foreign_to(spoken):
            raise OptionError(f"phrases need a model that recognises the language {language!r}")
        return options.updated(keep_audio=True)

    def open(
        self, options: StreamOptions | None = None, *, live: bool = True, saved: bytes | None = None
    ) -> "SecondPass":
        """For one channel of a stream that was opened with `keep_audio=True`.

        `saved` is from `SecondPass.save`, for a stream that goes on from a snapshot.
        """
        options = options or StreamOptions()
        self._check(language := options.language or self.language or "en")
        rewriter = Rewriter(self._reader, _spellings(tuple(options.hotwords)), language)
        return SecondPass(self, rewriter, live, saved, options)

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
            for window in [*self._live, *self._patient]:
                window.owner.cancel()
            self._changed.notify_all()
        for thread in self._threads:
            thread.join()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _check(self, language: str) -> None:
        if language not in self.languages:
            raise OptionError(f"this Whisper model does not know the language {language!r}")

    def _work(self) -> None:
        while window := self._next_window():
            owner = window.owner
            try:
                results = window.rewriter.rewrite(window.finals, owner._context)
            except Exception:
                _log.exception("the second pass failed, so the first pass stands")
                results = window.unrefined()
            with self._changed:
                if window in owner._windows:  # Otherwise its deadline has passed.
                    self.counts.update(
                        "noise" if r is None else "refined" if r.refined else "rejected"
                        for r in results
                    )
                    owner._finish(window, results)
            del window, owner, results  # An idle worker holds no audio.

    def _next_window(self) -> _Window | None:
        with self._changed:
            while not self._is_closed:
                for queue in (self._live, self._patient):
                    # A live window waits for its stream's previous one, which is its context.
                    if ready := [w for w in queue if not w.owner.live or w is w.owner._windows[0]]:
                        # Under overload the oldest would always be begun, and never done in time.
                        now = time.monotonic()
                        window = next((w for w in ready if now < w.stale_at), ready[-1])
                        queue.remove(window)
                        return window
                self._changed.wait()
            return None

    def _keep_time(self) -> None:
        with self._changed:
            while not self._is_closed:
                due_at = min((window.due_at for window in self._timed), default=None)
                if due_at is None or due_at > time.monotonic():
                    self._changed.wait(due_at and due_at - time.monotonic())
                else:
                    min(self._timed, key=lambda window: window.due_at).owner._give_up(due_at)


class SecondPass:
    """One channel's finals on their way through a `Refiner`. No method blocks.

    A live stream's finals are queued at once, and each is read alone. A file's finals are held
    until they fill a window, or until `flush`, and are never skipped.
    """

    def __init__(
        self,
        refiner: Refiner,
        rewriter: Rewriter,
        live: bool,
        saved: bytes | None = None,
        options: StreamOptions | None = None,
    ) -> None:
        self.live = live
        self.late = 0
        """How many finals went out unrefined at their deadline."""
        self._refiner, self._rewriter = refiner, rewriter
        self._options, is_english = options or StreamOptions(), rewriter.language == "en"
        sieve = without_fillers if is_english and not self._options.fillers else None
        # A file's windows finish in any order.
        self._chain = Chain(Formatting(english=is_english, in_order=live), sieve=sieve)
        if saved is not None:
            self._chain.load(Snapshot.unpack(saved))
        self._filling: _Window | None = None
        self._windows: list[_Window] = []  # queued or under way
        self._context = ""

    def submit(self, final: Final, *, deadline: float | None = None) -> Future[Final | None]:
        """The result is the rewrite, or the first pass formatted and with `refined=False`, or
        None where there was only noise. It carries no audio.

        A live final's first pass is the result after `deadline` seconds, or at once if the queue
        is full. With `math.inf` it waits as a file's does. So does a final in a language that the
        first pass does not know, and only then can the future fail.
        """
        if (clip := final.audio) is None:
            raise OptionError("the second pass needs a stream opened with keep_audio=True")
        future: Future[Final | None] = Future()
        if final.words and (self._options.phrases if clip.phrases is None else clip.phrases):
            future.set_result(replace(final, audio=None))
            return future
        rewriter, refiner = self._rewriter, self._refiner
        if clip.hotwords is not None:
            rewriter = replace(rewriter, hotwords=_spellings(clip.hotwords))
        is_patient = not self.live or deadline == math.inf or not final.words
        with refiner._changed:
            if refiner._is_closed or (not is_patient and self._is_overloaded()):
                refiner.counts["overloaded"] += 1
                self._resolve(future, replace(final, refined=False))
                return future
            held = self._filling
            if held and not (held.rewriter == rewriter and held.has_room_for(final)):
                self.flush()
            window = self._filling = self._filling or _Window(self, rewriter)
            window.finals.append(final)
            window.futures.append(future)
            if deadline is not None and not is_patient:
                now = time.monotonic()
                window.stale_at, window.due_at = now + deadline / 2, now + deadline
                refiner._timed.add(window)
            if self.live:
                self._queue(refiner._patient if is_patient else refiner._live)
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
            self._queue(self._refiner._patient)
            if self._refiner._is_closed:
                self.cancel()

    def cancel(self) -> None:
        """Gives back, unrefined, every final that is not under way."""
        with self._refiner._changed:
            self._queue(self._refiner._patient)
            for window in [window for window in self._windows if self._withdraw(window)]:
                self._finish(window, window.unrefined())

    def _queue(self, queue: deque[_Window]) -> None:
        if self._filling:
            self._windows.append(self._filling)
            queue.append(self._filling)
            self._filling = None
            self._refiner._changed.notify_all()

    def _withdraw(self, window: _Window) -> bool:
        for queue in (self._refiner._live, self._refiner._patient):
            if window in queue:
                queue.remove(window)
                return True
        return False

    def _give_up(self, now: float) -> None:
        """Finals keep their order, so those before a late one go out with it."""
        while any(window.due_at <= now for window in self._windows):
            self._withdraw(window := self._windows[0])
            self.late += 1
            self._refiner.counts["late"] += 1
            self._finish(window, window.unrefined())

    def _is_overloaded(self) -> bool:
        """One stream may take only half of the queue."""
        capacity, queue = self._refiner._capacity, self._refiner._live
        own = sum(window.owner is self for window in queue)
        return len(queue) >= capacity or own >= (capacity + 1) // 2

    def _finish(self, window: _Window, results: list[Final | None]) -> None:
        self._windows.remove(window)
        self._refiner._timed.discard(window)
        for future, result in zip(window.futures, results, strict=True):
            self._resolve(future, result)
        self._refiner._changed.notify_all()

    def _resolve(self, future: Future[Final | None], final: Final | None) -> None:
        with suppress(InvalidStateError):  # Its caller has cancelled it.
            if final and not final.words:
                cause = "the second pass failed or was stopped, and this language has no other"
                return future.set_exception(StapesError(cause))
            kept = self._chain.finals(replace(final, audio=None)) if final else []
            if kept and self.live:
                self._context = context_after(self._context, kept)
            future.set_result(kept[0] if kept else None)


@functools.lru_cache(16)
def _spellings(hotwords: tuple[str, ...]) -> list[tuple[str, ...]]:
    phrases: list[Phrase] = []
    usable(hotwords, phrases.append)
    return [phrase.words for phrase in phrases if phrase.boost != 0]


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
