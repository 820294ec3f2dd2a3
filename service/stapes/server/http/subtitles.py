"""Turns the words on the page into subtitles, with the same cues as every other route."""

import asyncio
from typing import Annotated, Literal

import msgspec
from fastapi import APIRouter, Request
from fastapi.responses import PlainTextResponse

from stapes.events import Final, Word, join_words
from stapes.sessions.refusals import BadMessage, TooLarge
from stapes.text.subtitles import to_srt, to_vtt

router = APIRouter()

_MOST_BYTES = 32 << 20  # more than a day of speech
_Seconds = Annotated[float, msgspec.Meta(ge=0, le=1e7)]


class _Word(msgspec.Struct):
    word: Annotated[str, msgspec.Meta(max_length=1000)]
    start: _Seconds
    end: _Seconds


_Utterance = Annotated[list[_Word], msgspec.Meta(min_length=1, max_length=500)]


@router.post("/page/subtitles")
async def subtitles(request: Request, format: Literal["srt", "vtt"]) -> PlainTextResponse:
    body = bytearray()
    async for piece in request.stream():
        body += piece
        if len(body) > _MOST_BYTES:
            raise TooLarge("the transcript is too long for the page; use `stapes transcribe`")
    return PlainTextResponse(await asyncio.to_thread(_write, body, format))


def _write(body: bytearray, format: str) -> str:
    try:
        utterances = msgspec.json.decode(body, type=list[_Utterance])
    except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
        raise BadMessage(f"the words cannot be read: {error}") from error
    finals = []
    for utterance in utterances:
        words = tuple(Word(word.word, word.start, word.end, 1.0) for word in utterance)
        text, end = join_words(word.word for word in words), words[-1].end
        finals.append(Final(text, words[0].start, end, end, words))
    return (to_srt if format == "srt" else to_vtt)(finals)
