"""Whole recordings: kept until they are complete, then decoded a block at a time."""

import tempfile
from collections.abc import AsyncIterable, AsyncIterator, Iterator
from contextlib import asynccontextmanager
from typing import IO

from stapes.audio.files import AudioReader
from stapes.audio.live import RawFormat
from stapes.errors import StapesError

_KEPT_IN_MEMORY = 4 << 20
_BLOCK_SECONDS = 4.0


@asynccontextmanager
async def spooled(source: IO[bytes] | AsyncIterable[bytes]) -> AsyncIterator[IO[bytes]]:
    """A seekable file, as some containers keep their index at the end."""
    if not isinstance(source, AsyncIterable):
        yield source
        return
    with tempfile.SpooledTemporaryFile(_KEPT_IN_MEMORY) as file:
        async for piece in source:
            try:
                file.write(piece)
            except OSError as error:
                raise StapesError(
                    f"the server cannot keep the upload: {error.strerror}; "
                    "it needs a writable temporary folder with enough room"
                ) from error
        file.seek(0)
        yield file


def decoded(file: IO[bytes], warnings: list[str]) -> Iterator[tuple[RawFormat, bytes]]:
    with AudioReader(file) as reader:
        format = RawFormat("pcm_f32le", reader.sample_rate, reader.channels)
        for block in reader.blocks(_BLOCK_SECONDS):
            yield format, block.tobytes()
        warnings += reader.warnings
