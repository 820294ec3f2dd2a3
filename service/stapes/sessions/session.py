"""One caller's stream, as protocols see it.

    async with service_of(websocket).open(SessionOptions(protocol="mine")) as session:
        session.feed(read_messages(websocket, session))  # calls send, flush, sync
        async for channel, event in session:
            ...

Every refusal is a `StapesError`, raised on entry or by the iteration, there after the words
that were heard so far. `Done` is the last event.
"""

import asyncio
import contextlib
import functools
import math
import time
import uuid
from collections import Counter, deque
from collections.abc import AsyncIterable, Coroutine, Iterable, Iterator
from dataclasses import replace
from typing import IO, TYPE_CHECKING, Any, Self

from stapes.audio.live import LiveAudio, RawFormat
from stapes.errors import OptionError, StapesError
from stapes.events import Done, Final, Flushed, Partial, Progress, Synced
from stapes.sessions import snapshots, uploads
from stapes.sessions.channels import Lanes
from stapes.sessions.logs import log
from stapes.sessions.options import SessionOptions
from stapes.sessions.outbox import Caution, Checkpoint, Outbox, SessionEvent, Snapshot
from stapes.sessions.refusals import Idle, Restarting, TooLarge
from stapes.sessions.second_pass import SecondPass, Withdrawn
from stapes.streams.options import StreamOptions

if TYPE_CHECKING:
    from stapes.sessions.models import Model
    from stapes.sessions.service import Service

__all__ = ["Caution", "Session", "SessionEvent", "SessionOptions", "Snapshot"]

_MOST_UNANSWERED = 16
_SLICE_BYTES = 1 << 16


class Session:
    def __init__(
        self,
        service: "Service",
        model: "Model",
        options: SessionOptions,
        ticket: snapshots.Ticket | None,
        *,
        live: bool,
    ) -> None:
        self.id = ticket.stream_id if ticket else uuid.uuid4().hex
        self.model, self.options, self.live = model, options, live
        self.tag = ticket.tag if ticket else options.tag
        self.resumable = options.resumable or ticket is not None
        self.offset = ticket.offset if ticket else 0  # bytes taken from the client
        self.flushes = ticket.flushes if ticket else 0
        self.finals = Counter(dict(enumerate(ticket.finals if ticket else ())))  # by channel
        self.warnings: list[str] = []
        self.completed = False  # `Done` has been read
        self.deadline = asyncio.timeout(None)  # entered by the service; expires on `abort`

        self._service, self._settings, self._ticket = service, service.settings, ticket
        self._outbox = Outbox()
        carry = functools.partial(service.courier.carry, self._outbox)
        self._lanes = Lanes(model, carry, live=live)
        self._feeder: asyncio.Task[None] | None = None
        self._watchdog: asyncio.TimerHandle | None = None
        self._heard_at: float | None = time.monotonic()  # None while the server is the slow one
        self._pushed = self.offset
        self._saving: deque[tuple[int, int]] = deque()  # the offset and flushes of each request
        self._saved_at = 0.0
        self._shown: dict[int, float] = {}  # what each channel's last partial rests on
        self._ended = False
        self._is_direct = False  # live audio of a known format that needs no decoder
        self._reason: StapesError | None = None  # raised in place of `Done`
        self._handed_over: Restarting | None = None  # raised after the last snapshot

    @property
    def format(self) -> RawFormat | None:
        """Of the audio as decoded; None until some has come."""
        return self._lanes.format

    @property
    def channels(self) -> int:
        """How many channels are recognised apart; a header or container can change it."""
        return len(self._lanes.streams)

    @property
    def seconds(self) -> float:
        """The audio taken in on this connection."""
        return self._lanes.seconds

    def feed(self, reader: Coroutine[Any, Any, None]) -> None:
        """Runs the reading half of a protocol. The stream ends when that returns or raises."""
        self._feeder = asyncio.create_task(reader)
        self._feeder.add_done_callback(self._after_feeding)

    async def send(self, data: bytes) -> None:
        """Takes audio, split anywhere. Waits while the stream is too far behind."""
        for start in range(0, len(data), _SLICE_BYTES):
            piece = data[start : start + _SLICE_BYTES]
            if not self.offer(piece):
                self.offset += len(piece)
                await self._take(self._audio.feed(piece))
                self._save_if_due()

    def offer(self, data: bytes) -> bool:
        """Takes audio at once if it can. If not, it is for `send`."""
        if self._ended:
            return True
        self._heard_at = time.monotonic()
        if not self._is_direct or len(data) > _SLICE_BYTES or self._is_behind():
            return False
        self.offset += len(data)
        try:
            for piece in self._audio.feed(data):
                self._push(piece)
        except StapesError as error:
            self.stop(error)
        if self.resumable:
            self._save_if_due()
        return True

    async def send_file(self, source: IO[bytes] | AsyncIterable[bytes]) -> None:
        """Takes a whole recording, in any format, as the stream's only audio."""
        self._heard_at = None
        async with uploads.spooled(source) as file:
            pieces = uploads.decoded(file, self.warnings)
            while (decoded := await asyncio.to_thread(next, pieces, None)) is not None:
                self._audio.format, piece = decoded
                await self._take([piece])
                self._heard_at = None

    async def flush(self) -> None:
        """Ends the utterance. `Flushed` follows its final, or comes alone."""
        self.flushes += 1
        await self._ask("flush", Flushed(0.0))

    async def sync(self) -> None:
        """`Synced` follows all events of the audio sent so far."""
        await self._ask("sync", Synced(0.0))

    def touch(self) -> None:
        """Counts as a sign of life."""
        self._heard_at = time.monotonic()

    def save(self) -> None:
        """Asks for a `Snapshot`. Before any audio there is nothing to save, and none comes."""
        if self._ended or self._lanes.format is None or len(self._saving) >= _MOST_UNANSWERED:
            return
        if self._pushed != self.offset:
            self.resumable = False
            message = "a stream with a WAV header cannot be resumed; send the samples alone"
            self._outbox.put(Caution("not_resumable", message))
            return
        self._saved_at = self.seconds
        self._saving.append((self.offset, self.flushes))
        self._outbox.unanswered += 1
        self._lanes.tell("snapshot")

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> tuple[int, SessionEvent]:
        while not self.completed:
            channel, item = await self._outbox.take()
            if isinstance(item, Progress):
                pass
            elif isinstance(item, Partial):
                self._shown[channel] = item.processed
            elif isinstance(item, Final):
                self.finals[channel] += 1
                self._note_final(item)
            elif isinstance(item, Withdrawn):
                self.finals[channel] += 1
                if self._shown.get(channel, math.inf) > item.processed:
                    continue
                return channel, Partial("", item.processed)
            elif isinstance(item, Checkpoint):
                return channel, self._sealed(item)
            elif isinstance(item, BaseException):
                raise item
            elif isinstance(item, Done):
                if self._reason:
                    raise self._reason
                self.completed = True
            return channel, item
        raise StopAsyncIteration

    # The rest is for the service.

    async def start(self) -> None:
        if self._ticket:
            await self._lanes.restore(self._ticket.streams)
            self._outbox.expect(self._ticket.finals)
            self._ticket = None
        else:
            await self._lanes.prepare(self._stream_options(), self.options.split_channels)
        stream = self._lanes.streams[0].options
        encoding = "auto" if self.options.container else stream.encoding
        self._audio = LiveAudio(encoding, stream.sample_rate, stream.channels)
        self._audio.format = self._lanes.format
        self._is_direct = self._lanes.format is not None
        if stream.keep_audio and self._service.refiner:
            self._outbox.second_pass = SecondPass(self._service.refiner, stream, live=self.live)
        self._watch()

    def hand_over(self, reason: Restarting) -> None:
        """Ends a resumable stream with a snapshot. Leaves any other alone."""
        if not self.resumable or self._ended or self._watchdog is None:
            return
        self.save()
        if self.resumable:
            self._stop_feeding()
            self._ended, self._handed_over = True, reason
            if not self._saving:
                self._outbox.put(reason)

    def stop(self, reason: StapesError) -> None:
        """Ends the stream early: its words so far go out, and then `reason` is raised."""
        if not self._ended:
            self._reason = reason
            self._stop_feeding()
            self._finish()
        if not self.live:
            self._outbox.interrupt(reason)

    def abort(self) -> None:
        """Cancels the protocol's task, which may be stuck in a write."""
        with contextlib.suppress(RuntimeError):  # it has expired already
            self.deadline.reschedule(0)

    def close(self) -> None:
        self._ended = True
        self._stop_feeding()
        self._lanes.close()
        self._outbox.close()
        if self._watchdog:
            self._watchdog.cancel()
            self._audio.close()

    def _stream_options(self) -> StreamOptions:
        stream = self.options.stream
        if len(stream.hotwords) + len(stream.phrases) > (most := self._settings.max_hotwords):
            raise OptionError(f"this server takes {most} hotwords and phrases for a stream")
        if stream.refine and not self._service.refiner:
            raise OptionError("this server has no second pass; start it with --refine MODEL")
        refined = self._service.refiner is not None and self._service.refiner.wanted(stream)
        return replace(stream, keep_audio=refined and stream.encoding != "features")

    async def _take(self, pieces: Iterable[bytes]) -> None:
        """The slow way in: for decoders, and for the first audio, which settles the format."""
        source: Iterator[bytes] = iter(pieces)
        while not self._ended:
            if self._audio.blocking:
                piece = await asyncio.to_thread(next, source, None)
            else:
                piece = next(source, None)
            if piece is None:
                return
            if self._lanes.format is None:
                assert self._audio.format is not None
                await self._lanes.open(self._audio.format)
                self._outbox.expect([0] * self.channels)
                self._is_direct = self.live and not self._audio.blocking
            self._push(piece)
            await self._catch_up()

    def _push(self, piece: bytes) -> None:
        self._pushed += len(piece)
        self._service.metrics.audio.add(self._lanes.push(piece))
        if not self.live and self.seconds > (longest := self._settings.max_upload_seconds):
            raise TooLarge(
                f"the recording is longer than {longest:g} s; split it, stream it, "
                "or raise --max-upload-seconds"
            )

    def _save_if_due(self) -> None:
        is_due = self.seconds - self._saved_at >= self._settings.snapshot_seconds
        if is_due and self.resumable and not self._saving:
            self.save()

    def _is_behind(self) -> bool:
        outbox = self._outbox
        return (
            self._lanes.backlog() > self._settings.max_backlog_seconds
            or outbox.full
            or outbox.unanswered > _MOST_UNANSWERED
            or (outbox.second_pass is not None and outbox.second_pass.holds_back(self.seconds))
        )

    async def _catch_up(self) -> None:
        outbox, most = self._outbox, self._settings.max_backlog_seconds
        while self._is_behind():
            self._heard_at = None
            if self._lanes.backlog() > most:
                await self._lanes.wait_below(most / 2)
            elif outbox.second_pass and outbox.second_pass.holds_back(self.seconds):
                await outbox.second_pass.keep_up()
            elif outbox.full or outbox.unanswered > _MOST_UNANSWERED:
                outbox.changed.clear()
                await outbox.changed.wait()
        self._heard_at = time.monotonic()

    async def _ask(self, order: str, answer_without_audio: Flushed | Synced) -> None:
        if self._ended:
            return
        if self._lanes.format is None:
            self._outbox.put(answer_without_audio)
        else:
            self._outbox.unanswered += 1
            self._lanes.tell(order)
        await self._catch_up()

    def _after_feeding(self, feeder: asyncio.Task[None]) -> None:
        if feeder.cancelled():
            return
        error = feeder.exception()
        if isinstance(error, StapesError):
            self.stop(error)
        elif error:
            self._outbox.interrupt(error)
        elif not self._ended:
            self.feed(self._end())

    async def _end(self) -> None:
        self._heard_at = None
        await self._take(self._audio.finish())
        self.warnings += self._audio.warnings
        for warning in self.warnings:
            self._outbox.put(Caution("damaged_audio", warning))
        self._finish()

    def _finish(self) -> None:
        self._ended = True
        if self._lanes.format is None:
            self._outbox.put(Done(0.0))
        else:
            self._lanes.tell("finish")

    def _stop_feeding(self) -> None:
        if self._feeder:
            self._feeder.cancel()

    def _sealed(self, checkpoint: Checkpoint) -> Snapshot:
        offset, flushes = self._saving.popleft()
        if self._handed_over and not self._saving:
            self._outbox.put(self._handed_over)
        ticket = snapshots.Ticket(
            *(self.id, self.model.name, self.model.fingerprint, self.tag),
            *(offset, flushes, checkpoint.finals, checkpoint.streams),
        )
        return Snapshot(snapshots.seal(ticket, self._service.secret), offset, flushes)

    def _note_final(self, final: Final) -> None:
        second_pass = {True: "refined", False: "skipped", None: "off"}[final.refined]
        self._service.metrics.finals.add(1, second_pass)
        if self._settings.log_transcripts:
            log("final", stream_id=self.id, tag=self.tag, start=final.start, text=final.text)

    def _watch(self) -> None:
        patience, now = self._settings.idle_seconds, time.monotonic()
        silent_since = None if self._ended else self._heard_at
        away_since = self._outbox.away_since
        if silent_since and now - silent_since >= patience:
            self.stop(Idle(f"nothing came for {patience:g} s; send audio or a keep-alive"))
            silent_since, away_since = None, away_since and now
        elif away_since and now - away_since >= patience:
            self.abort()
            away_since = None
        due = min(silent_since or now, away_since or now) + patience
        self._watchdog = asyncio.get_running_loop().call_later(due - now + 0.01, self._watch)
