"""Clients of a stapes server. Streams of raw audio resume by themselves when it goes away."""

from stapes.client.asynchronous import AsyncClient, AsyncLiveStream
from stapes.client.blocking import Client, LiveStream
from stapes.client.endpoint import ServerError
from stapes.wire import (
    Caution,
    Done,
    Final,
    Flushed,
    Output,
    Partial,
    Progress,
    SpeechEnd,
    SpeechStart,
    Transcription,
    Word,
)

__all__ = [
    "AsyncClient",
    "AsyncLiveStream",
    "Caution",
    "Client",
    "Done",
    "Final",
    "Flushed",
    "LiveStream",
    "Output",
    "Partial",
    "Progress",
    "ServerError",
    "SpeechEnd",
    "SpeechStart",
    "Transcription",
    "Word",
]
