"""The session's side of refining, in this process, with a script in place of Whisper's work."""

import asyncio
import io
from concurrent.futures import Future
from dataclasses import replace

import pytest

from stapes.events import Done, Final, Flushed, Partial
from stapes.sessions import service as services
from stapes.sessions.session import SessionOptions
from stapes.sessions.settings import Settings
from stapes.streams.options import StreamOptions
from support import recordings
from support.server import PATIENCE

SHORT = SessionOptions(protocol="native", stream=StreamOptions(max_utterance_ms=2000))


class HeldRefiner:
    """Holds each final until `release`, or, for a file, until it is flushed."""

    bottleneck = None

    def __init__(self):
        self.held, self.cancelled = [], False

    def wanted(self, options):
        return options.refine is not False

    def open(self, options, *, live):
        self.live = live
        return self

    def submit(self, final):
        assert len(final.audio.samples)
        self.held.append((final, Future()))
        return self.held[-1][1]

    def release(self, noise=False):
        while self.held:
            final, future = self.held.pop()  # the last first
            future.set_result(None if noise else replace(final, refined=True, audio=None))

    def flush(self):
        if not self.live:
            self.release()

    def cancel(self):
        self.cancelled = True

    def close(self):
        pass


@pytest.fixture
def run(models, monkeypatch):
    def run(scenario):
        async def main():
            service = services.Service(Settings(models=(str(models / "letters"),), threads=1))
            async with service, asyncio.timeout(PATIENCE):
                await scenario(service, service.refiner)

        monkeypatch.setattr(services, "load_refiner", lambda settings: HeldRefiner())
        asyncio.run(main())

    return run


def test_partials_overtake_finals_which_keep_their_order(run, letters, sample_pcm):
    async def scenario(service, refiner):
        events = []
        async with service.open(SHORT) as session:
            session.feed(session.send(sample_pcm * 2))
            async for _, event in session:
                events.append(event)
                if isinstance(event, Partial) and event.processed > 15:
                    break
            assert len(refiner.held) >= 2
            assert not any(isinstance(event, Final) for event in events)
            refiner.flush = refiner.release
            if refiner.held[-1][0].reason == "end":
                refiner.release()
            events += [event async for _, event in session]
        expected = letters.transcribe(sample_pcm * 2, SHORT.stream).utterances
        assert [event for event in events if isinstance(event, Final)] == [
            replace(final, refined=True) for final in expected
        ]
        assert isinstance(events[-1], Done)

    run(scenario)


def test_only_a_stream_ahead_of_real_time_waits_for_the_second_pass(run, sample_pcm):
    async def scenario(service, refiner):
        async with service.open(SHORT) as session:
            refiner.bottleneck = stuck = Future()
            await session.send(sample_pcm)
            sending = asyncio.create_task(session.send(sample_pcm * 40))
            while session._heard_at or session._lanes.backlog() > 1:
                await asyncio.sleep(0.01)
            assert not sending.done()
            refiner.bottleneck = None
            stuck.set_result(None)
            await sending

    run(scenario)


def test_noise_takes_its_partial_back(run, sample_pcm):
    async def scenario(service, refiner):
        async with service.open(SessionOptions(protocol="native")) as session:
            submit = refiner.submit
            refiner.submit = lambda final: (submit(final), refiner.release(noise=True))[0]
            await session.send(sample_pcm[:60000])
            await session.flush()
            events = []
            async for _, event in session:
                if isinstance(event, Flushed):
                    break
                events.append(event)
        assert {type(event) for event in events} == {Partial}
        assert events[-1].text == ""
        assert refiner.cancelled

    run(scenario)


@pytest.mark.parametrize(("refine", "refined"), [(None, True), (False, None)])
def test_an_upload_is_refined_unless_it_opts_out(run, sample_pcm, refine, refined):
    async def scenario(service, refiner):
        options = replace(SHORT, stream=SHORT.stream.updated(refine=refine))
        upload = await service.transcribe(io.BytesIO(recordings.wav(sample_pcm)), options)
        assert {final.refined for final in upload.transcript.utterances} == {refined}

    run(scenario)
