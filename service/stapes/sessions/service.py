"""One worker's models and open sessions: who gets in, and how they end."""

import asyncio
import contextlib
import logging
import secrets
import time
from collections.abc import AsyncIterable, AsyncIterator, Callable
from dataclasses import dataclass, field
from typing import IO, Self

import numpy as np
from starlette.requests import HTTPConnection

from stapes.cli.refine_options import load_refiner
from stapes.errors import SnapshotError, StapesError
from stapes.events import Done, Final, Output, Transcript
from stapes.sessions import snapshots
from stapes.sessions.admission import LoadMeter
from stapes.sessions.logs import log
from stapes.sessions.metrics import Metrics
from stapes.sessions.models import Model, choose_model, load_models, threads_per_worker
from stapes.sessions.outbox import Courier
from stapes.sessions.refusals import Busy, Restarting
from stapes.sessions.session import Session, SessionOptions
from stapes.sessions.settings import Settings

_LAST_WORDS_SECONDS = 3.0


@dataclass(frozen=True)
class Shared:
    """What the workers of one server have in common."""

    metrics: Metrics = field(default_factory=Metrics)
    own_secret: bytes = field(default_factory=secrets.token_bytes, repr=False)


@dataclass(frozen=True)
class Upload:
    """The result for a whole recording. Utterances are in order of time, over all channels."""

    id: str
    model: str
    transcript: Transcript
    channels: int  # how many were recognised apart
    warnings: tuple[str, ...]


def service_of(connection: HTTPConnection) -> "Service":
    service: Service = connection.app.state.service
    return service


class Service:
    """Loads the models when made, and serves inside `async with`."""

    def __init__(self, settings: Settings, shared: Shared | None = None) -> None:
        shared = shared or Shared()
        self.settings, self.metrics = settings, shared.metrics
        self.secret = settings.secret.encode() if settings.secret else shared.own_secret
        self.draining = False
        self.models = load_models(settings, self._after_batch)
        self.refiner = load_refiner(settings)
        threads = threads_per_worker(settings)
        speed, *_ = (model.warm_up() for model in self.models.values())
        # Python's share of the work runs on one core however many threads there are.
        self._load = LoadMeter(settings.max_lag_ms / 1000, min(threads, 2), speed)
        self._sessions: set[Session] = set()
        self._all_closed = asyncio.Event()

    async def __aenter__(self) -> Self:
        self.courier = Courier(self._load.record_wake_up)
        self.metrics.workers.add(1)
        return self

    async def __aexit__(self, *exception: object) -> None:
        self.metrics.workers.add(-1)
        for model in self.models.values():
            await asyncio.to_thread(model.engine.close)
        if self.refiner:
            await asyncio.to_thread(self.refiner.close)

    def model(self, name: str | None = None, *, or_default: bool = False) -> Model:
        return choose_model(self.models, name, or_default=or_default)

    @contextlib.asynccontextmanager
    async def open(self, options: SessionOptions, *, live: bool = True) -> AsyncIterator[Session]:
        """Admits a session. One that is not live yields to those that are.

        A client that does not read is dropped with `ConnectionAbortedError`, which protocols
        leave alone: nothing more can be said to it.
        """
        try:
            session = await self._admit(options, live)
        except StapesError as error:
            self.note_refusal(error, protocol=options.protocol, tag=options.tag)
            raise
        began, outcome = time.monotonic(), "disconnected"
        names = {"stream_id": session.id, "tag": session.tag}
        try:
            async with session.deadline:
                await session.start()
                self.metrics.streams.add(1, options.protocol)
                self.metrics.resumed.add(options.snapshot is not None)
                log("stream_opened", **names, protocol=options.protocol, model=session.model.name)
                if self.draining and self.settings.secret:
                    session.hand_over(_restarting())
                yield session
        except TimeoutError:
            if not session.deadline.expired():
                raise
            outcome = "restarting" if self.draining else "not_reading"
            self.metrics.refusals.add(1, outcome)
            raise ConnectionAbortedError("the client does not read") from None
        except StapesError as error:
            outcome = error.code
            self.note_refusal(error, **names)
            raise
        finally:
            self._release(session)
            log(
                "stream_closed",
                **names,
                outcome="done" if session.completed else outcome,
                audio_seconds=round(session.seconds, 3),
                seconds=round(time.monotonic() - began, 3),
            )

    async def transcribe(
        self, source: IO[bytes] | AsyncIterable[bytes], options: SessionOptions
    ) -> Upload:
        """A whole recording. For its events as they come, use `open` and `send_file`."""
        async with self.open(options, live=False) as session:
            session.feed(session.send_file(source))
            return await collect(session)

    def note_refusal(self, error: StapesError, **details: object) -> None:
        """Counts and logs an error once. Its message stays out, as it can quote the caller."""
        if not vars(error).get("noted"):
            vars(error)["noted"] = True
            self.metrics.refusals.add(1, error.code)
            log("refused", code=error.code, **details)
            log("refusal", logging.DEBUG, message=str(error), **details)

    async def drain(self, seconds: float) -> None:
        """Turns unready, hands over or finishes every session, and returns when none is left."""
        self.draining = True
        log("draining", streams=len(self._sessions))
        # Without a shared secret no other server could read the snapshots.
        if self.settings.secret:
            await self._tell_all(lambda session: session.hand_over(_restarting()), 0)
        await self._tell_all(lambda session: None, seconds)
        await self._tell_all(lambda session: session.stop(_restarting()), _LAST_WORDS_SECONDS)
        await self._tell_all(Session.abort, 0.5)

    async def _tell_all(self, order: Callable[[Session], None], patience: float) -> None:
        for session in list(self._sessions):
            order(session)
        if self._sessions and patience:
            self._all_closed.clear()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._all_closed.wait(), patience)

    async def _admit(self, options: SessionOptions, live: bool) -> Session:
        self._check_room()
        ticket = None
        if options.snapshot is None:
            model = self.model(options.model, or_default=options.any_model)
        else:
            ticket = snapshots.unseal(options.snapshot, self.secret)
            model = self._model_of(ticket)
        await self._load.admit()
        try:
            self._check_room()
        except StapesError:
            self._load.release()
            raise
        session = Session(self, model, options, ticket, live=live)
        self._sessions.add(session)
        self.metrics.open_streams.add(1)
        return session

    def _release(self, session: Session) -> None:
        self._sessions.remove(session)
        self._load.release()
        self.metrics.open_streams.add(-1)
        if not self._sessions:
            self._all_closed.set()
        session.close()

    def _check_room(self) -> None:
        if self.draining:
            raise _restarting()
        if self.metrics.open_streams.total() >= (most := self.settings.max_streams):
            raise Busy(f"the server has its limit of {most} open streams; try again shortly")

    def _model_of(self, ticket: snapshots.Ticket) -> Model:
        for model in self.models.values():
            if model.fingerprint == ticket.fingerprint:
                return model
        raise SnapshotError(
            f"the snapshot belongs to a model, {ticket.model}, that this server does not have "
            "with the same weights; start a new stream"
        )

    def _after_batch(self, size: int, audio_seconds: float, waited: float) -> None:
        if not size:
            return
        self.metrics.batch_size.observe(size)
        self.metrics.lag.observe(waited)
        self._load.record_batch(size, audio_seconds, waited)


async def collect(session: Session) -> Upload:
    """Reads a session to its end."""
    finals, outputs, duration = [], [], 0.0
    async for channel, event in session:
        if isinstance(event, Final):
            finals.append(event)
        elif isinstance(event, Output):
            outputs.append((channel, event.values))
        elif isinstance(event, Done):
            duration = event.duration
    if session.channels > 1:
        finals.sort(key=lambda final: (final.start, final.channel))
    values = None
    if outputs:
        lanes = [[rows for at, rows in outputs if at == lane] for lane in range(session.channels)]
        values = np.concatenate([np.concatenate(rows) for rows in lanes], axis=1)
    transcript = Transcript(duration, tuple(finals), values)
    warnings = tuple(session.warnings)
    return Upload(session.id, session.model.name, transcript, session.channels, warnings)


def _restarting() -> Restarting:
    return Restarting("the server is shutting down; connect again to continue")
