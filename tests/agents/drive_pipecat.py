"""Runs a listing's `stt` in a Pipecat pipeline, on one turn that a voice detector ends."""

import asyncio
import pickle
import sys
from pathlib import Path

from pipecat.frames.frames import (
    InputAudioRawFrame,
    InterimTranscriptionFrame,
    TranscriptionFrame,
    VADUserStartedSpeakingFrame,
    VADUserStoppedSpeakingFrame,
)
from pipecat.pipeline.pipeline import Pipeline
from pipecat.pipeline.worker import PipelineWorker
from pipecat.workers.runner import WorkerRunner


async def main(listing, address, audio):
    exec(listing, names := {})
    # The service would fall back to Deepgram's own servers if it could not use the address.
    assert names["stt"]._client._client_wrapper.get_environment().production == address
    worker, heard = PipelineWorker(Pipeline([names["stt"]]), enable_rtvi=False), []
    worker.set_reached_downstream_filter((InterimTranscriptionFrame, TranscriptionFrame))

    @worker.event_handler("on_pipeline_started")
    async def speak(worker, frame):
        pieces = [audio[start : start + 640] for start in range(0, len(audio), 640)]
        frames = [InputAudioRawFrame(piece, 16000, 1) for piece in pieces]
        await worker.queue_frames([VADUserStartedSpeakingFrame(), *frames])
        await worker.queue_frame(VADUserStoppedSpeakingFrame())

    @worker.event_handler("on_frame_reached_downstream")
    async def listen(worker, frame):
        heard.append((isinstance(frame, TranscriptionFrame), frame.text))
        if getattr(frame, "finalized", False):
            await worker.cancel()

    runner = WorkerRunner()
    await runner.add_workers(worker)
    await runner.run()
    return heard


question, answer = map(Path, sys.argv[1:])
conversation = asyncio.wait_for(main(**pickle.loads(question.read_bytes())), 120)
answer.write_bytes(pickle.dumps(asyncio.run(conversation)))
