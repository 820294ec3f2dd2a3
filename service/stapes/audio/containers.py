"""Opening a container with FFmpeg, from its content alone and without touching anything else."""

import io
import struct
import tempfile
from contextlib import ExitStack
from typing import IO, TYPE_CHECKING, Any

from stapes.audio.wav import RawFormat, is_wav
from stapes.errors import AudioError

if TYPE_CHECKING:
    from av.container import InputContainer

# Formats that hold their own audio. Playlists (hls, concat, dash, sdp) are left out on purpose.
_DEMUXERS = (
    "aac,ac3,aiff,amr,ape,asf,au,avi,caf,dss,dts,eac3,flac,flv,loas,matroska,mov,mp3,mpc,mpc8,"
    "mpeg,mpegts,mxf,nistsphere,ogg,rm,shn,sox,tta,voc,w64,wav,wv"
)
# Naming these spares a live stream FFmpeg's probe, which waits for 2 kB.
_DEMUXER_BY_MAGIC = {b"\x1a\x45\xdf\xa3": "matroska", b"OggS": "ogg", b"fLaC": "flac"}
_PLAYLIST_STARTS = (b"#EXTM3U", b"ffconcat", b"[playlist]", b"v=0")
_HEAD_BYTES = 1 << 17
_LONGEST_OGG_PAGE = 65307


class ByteSource:
    """A file or pipe as FFmpeg sees it: nameless, so that no extension can mislead it."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._seekable = file.seekable()
        self._origin = file.tell() if self._seekable else 0
        self._read_some = getattr(file, "read1", file.read)
        self._position = 0
        self.head = bytearray()
        """The first bytes read so far."""
        self.size = file.seek(0, io.SEEK_END) - self._origin if self._seekable else 0
        """Of a pipe, the bytes read so far."""
        if self._seekable:
            self.seek(0)
            self.head += file.read(_HEAD_BYTES)
            self.seek(0)

    def peek(self, count: int) -> bytes:
        """The first bytes, before any `read`."""
        while not self._seekable and self.size < count and (data := self._read_some(count)):
            self.head += data
            self.size += len(data)
        return bytes(self.head[:count])

    def read(self, count: int) -> bytes:
        if self._seekable:
            return self._file.read(count)
        data = bytes(self.head[self._position : self._position + count])
        if not data:
            data = self._read_some(count)
            if self.size < _HEAD_BYTES:
                self.head += data
            self.size += len(data)
        self._position += len(data)
        return data

    def seekable(self) -> bool:
        return self._seekable

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        try:
            shift = self._origin if whence == io.SEEK_SET else 0
            return self._file.seek(offset + shift, whence) - self._origin
        except (OSError, ValueError, OverflowError):
            return -1  # A damaged index can point anywhere.

    def tell(self) -> int:
        return self._file.tell() - self._origin

    def ends_inside_ogg_page(self) -> bool:
        """Whether a seekable Ogg file stops anywhere but at the end of a page."""
        self.seek(max(self.size - _LONGEST_OGG_PAGE, 0))
        tail = self.read(_LONGEST_OGG_PAGE)
        page = len(tail)
        while (page := tail.rfind(b"OggS\0", 0, page)) >= 0:
            if page + 27 <= len(tail):
                body = page + 27 + tail[page + 26]
                end = body + sum(tail[page + 27 : body])
                if end <= len(tail):
                    is_last_page = bool(tail[page + 5] & 4)
                    return end < len(tail) and not is_last_page
        return True


def looks_like_audio(start: bytes) -> bool:
    """Whether 12 bytes open one of the common formats, all of which describe their tracks early."""
    is_mpeg_frame = start[:1] == b"\xff" and b"\xe0" <= start[1:2] < b"\xfe"
    return (
        is_wav(start)
        or is_mpeg_frame
        or start.startswith((*_DEMUXER_BY_MAGIC, b"ID3\2", b"ID3\3", b"ID3\4"))
        or (start[4:8] == b"ftyp" and start[8:12] not in (b"heic", b"mif1", b"avif"))
    )


def byte_source(file: IO[bytes], cleanup: ExitStack, spool_limit: int | None = None) -> ByteSource:
    """Wraps a file. A piped MP4 whose index comes last is first copied to a temporary file."""
    source = ByteSource(file)
    if source.seekable() or not _index_comes_last(source):
        return source
    copy = cleanup.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    while data := source.read(1 << 16):
        copy.write(data)
        if spool_limit is not None and source.size > spool_limit:
            raise AudioError(
                f"this MP4 has its index at the end and is over {spool_limit >> 20} MB; "
                "send a fragmented MP4, WebM or Ogg"
            )
    copy.seek(0)
    return ByteSource(copy)


def _index_comes_last(source: ByteSource) -> bool:
    if source.peek(8)[4:] != b"ftyp":
        return False
    position = 0
    while position < _HEAD_BYTES and len(box := source.peek(position + 8)[position:]) == 8:
        size, kind = struct.unpack(">I4s", box)
        if kind == b"moov":
            return False
        if kind == b"mdat" or size < 8:
            break
        position += size
    return True


def open_container(source: ByteSource, raw: RawFormat | None, *, live: bool) -> "InputContainer":
    import av

    start = source.peek(12)
    if not start:
        raise AudioError("there is no audio: it is empty")
    if start.removeprefix(b"\xef\xbb\xbf").startswith(_PLAYLIST_STARTS):
        raise AudioError("this is a playlist, which is never followed; give the recording itself")
    options = {"format_whitelist": _DEMUXERS, "protocol_whitelist": "none"}
    demuxer = _DEMUXER_BY_MAGIC.get(start[:4])
    if raw and not is_wav(start):
        demuxer = options["format_whitelist"] = raw.encoding.removeprefix("pcm_")
        options |= {"sample_rate": str(raw.sample_rate), "ch_layout": f"{raw.channels}C"}
    if live and looks_like_audio(start):
        options |= {"probesize": "32", "analyzeduration": "1"}
    # Tags need not be UTF-8. From version 19 PyAV allows that, and has no argument for it.
    is_strict = int(av.__version__.partition(".")[0]) < 19
    any_tags: dict[str, Any] = {"metadata_errors": "ignore"} if is_strict else {}
    try:
        container: InputContainer = av.open(
            source, "r", format=demuxer, container_options=options, **any_tags
        )
    except av.FFmpegError as error:
        if start[4:8] == b"ftyp":
            raise AudioError(
                "this MP4 or M4A has no usable index; its recording or copying was cut short"
            ) from error
        raise AudioError(
            "this is not audio in a known format (such as WAV, FLAC, MP3, Ogg, M4A or WebM), "
            "or its header is damaged"
        ) from error
    return container
