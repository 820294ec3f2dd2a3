"""Short ways to talk to a server in the protocols of others."""

import asyncio
import contextlib
import json
from concurrent.futures import ThreadPoolExecutor

from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect
from wyoming.audio import AudioChunk, AudioStart, AudioStop
from wyoming.client import AsyncTcpClient

from support.server import PATIENCE

KEY = "a-key"
BEARER = {"Authorization": f"Bearer {KEY}"}


def pieces(audio, size=3200):
    return [audio[start : start + size] for start in range(0, len(audio), size)]


def open_socket(server, path, headers=BEARER, **settings):
    return connect(
        server.ws + path,
        additional_headers=headers,
        open_timeout=PATIENCE,
        ping_interval=None,
        max_queue=None,
        proxy=None,
        **settings,
    )


def send(websocket, *messages):
    for message in messages:
        websocket.send(message if isinstance(message, str | bytes) else json.dumps(message))


def receive(websocket):
    text = websocket.recv(PATIENCE)
    return text if text == "Done!" else json.loads(text)


def receive_until(websocket, is_last=lambda message: False):
    """Messages up to and including the last, or up to the close."""
    messages = []
    with contextlib.suppress(ConnectionClosed):
        while not messages or not is_last(messages[-1]):
            messages.append(receive(websocket))
    return messages


def converse(server, path, *messages, is_last=lambda message: False):
    """Sends all, reads all, and gives the replies and the server's close frame."""
    with open_socket(server, path) as websocket:
        with contextlib.suppress(ConnectionClosed):
            send(websocket, *messages)
        replies = receive_until(websocket, is_last)
    return replies, websocket.protocol.close_rcvd


def ask_wyoming(server, *events, answers=1):
    """Sends everything and only then reads, as Home Assistant does."""

    async def ask():
        async with AsyncTcpClient("127.0.0.1", server.wyoming_port) as client:
            for event in events:
                await client.write_event(event.event())
            return [await client.read_event() for _ in range(answers)]

    with ThreadPoolExecutor(1) as pool:  # Playwright may hold this thread's event loop
        return pool.submit(asyncio.run, asyncio.wait_for(ask(), PATIENCE)).result()


def wyoming_audio(audio, rate=16000, width=2, channels=1):
    chunks = [AudioChunk(rate, width, channels, piece) for piece in pieces(audio, 2048)]
    return [AudioStart(rate, width, channels), *chunks, AudioStop()]
