"""Recordings in any container, written by FFmpeg's encoders or byte by byte."""

import io
import struct

import av
import numpy as np


class Pipe(io.RawIOBase):
    """Cannot seek, so a muxer writes to it as a live recorder does."""

    def __init__(self, data=b""):
        self.data = bytearray(data)

    def readable(self):
        return True

    def writable(self):
        return True

    def write(self, data):
        self.data += data
        return len(data)

    def read(self, count=-1):
        data = bytes(self.data[: min(count, 1000)])
        del self.data[: len(data)]
        return data


def encode(samples, container, codec, rate=16000, *, live=False, video=False, delay=0, **options):
    """Int16 [frames] or [frames, channels] as the bytes of a file. `options` go to the muxer."""
    samples = np.asarray(samples, np.int16).reshape(len(samples), -1)
    layout = {1: "mono", 2: "stereo", 6: "5.1", 8: "7.1"}[samples.shape[1]]
    bit_rate = options.pop("bit_rate", None)
    file = Pipe() if live else io.BytesIO()
    with av.open(file, "w", format=container, options=options) as output:
        track = output.add_stream(codec, rate=rate, layout=layout)
        if bit_rate:
            track.codec_context.bit_rate = bit_rate
        if codec == "wavpack":
            track.codec_context.format = "s16p"
        if video:
            pictures = output.add_stream("mpeg4", rate=1, width=32, height=32)
            black = np.zeros((32, 32, 3), np.uint8)
            for _ in range(len(samples) // rate + 3):
                output.mux(pictures.encode(av.VideoFrame.from_ndarray(black, format="rgb24")))
            output.mux(pictures.encode(None))
        for start in range(0, len(samples), rate // 10):
            piece = np.ascontiguousarray(samples[start : start + rate // 10]).reshape(1, -1)
            frame = av.AudioFrame.from_ndarray(piece, format="s16", layout=layout)
            frame.sample_rate, frame.pts = rate, start + delay * rate
            output.mux(track.encode(frame))
        output.mux(track.encode(None))
    return bytes(file.data) if live else file.getvalue()


def matroska(packets, rate=8000, declared=None):
    """Mono int16 packets, each with any timestamp in milliseconds, which no muxer would allow."""

    def element(name, body):
        body = body.to_bytes(8) if isinstance(body, int) else body
        return bytes.fromhex(name) + (1 << 56 | len(body)).to_bytes(8) + body

    sound = element("b5", struct.pack(">d", rate)) + element("9f", 1) + element("6264", 16)
    track = element("d7", 1) + element("83", 2) + element("86", b"A_PCM/INT/LIT")
    length = element("4489", struct.pack(">d", declared)) if declared else b""
    parts = [
        element("1549a966", element("2ad7b1", 1_000_000) + length),
        element("1654ae6b", element("ae", track + element("e1", sound))),
    ]
    for time, samples in packets:
        block = element("a3", b"\x81\0\0\x80" + np.asarray(samples, "<i2").tobytes())
        parts.append(element("1f43b675", element("e7", time) + block))
    header = element("1a45dfa3", element("4282", b"matroska"))
    return header + element("18538067", b"".join(parts))


def with_tracks(tracks, container="mp4", codec="aac", rate=16000):
    """A file with a mono sound track for each language in `tracks`."""
    file = io.BytesIO()
    with av.open(file, "w", format=container) as output:
        streams = [output.add_stream(codec, rate=rate, layout="mono") for _ in tracks]
        for stream, language in zip(streams, tracks, strict=True):
            stream.metadata["language"] = language
        for stream, samples in zip(streams, tracks.values(), strict=True):
            frame = av.AudioFrame.from_ndarray(samples[None], format="s16", layout="mono")
            frame.sample_rate, frame.pts = rate, 0
            output.mux([*stream.encode(frame), *stream.encode(None)])
    return file.getvalue()


def chunk(name, body):
    return name + struct.pack("<I", len(body)) + body + b"\0" * (len(body) % 2)


def wav(audio, rate=16000, channels=1, *, tag=1, bits=16, size=None, before=b"", after=b""):
    """`audio` bytes under a WAV header that declares `size` of them, between other chunks."""
    frame = channels * bits // 8
    description = struct.pack("<HHIIHH", tag, channels, rate, rate * frame, frame, bits)
    data = chunk(b"data", audio) if size is None else b"data" + struct.pack("<I", size) + audio
    return chunk(b"RIFF", b"WAVE" + chunk(b"fmt ", description) + before + data + after)


# Each holds 16-bit samples exactly: container, codec, muxer options.
LOSSLESS = {
    "16.wav": ("wav", "pcm_s16le", {}),
    "24.wav": ("wav", "pcm_s24le", {}),
    "32.wav": ("wav", "pcm_s32le", {}),
    "float.wav": ("wav", "pcm_f32le", {}),
    "double.wav": ("wav", "pcm_f64le", {}),
    "rf64.wav": ("wav", "pcm_s16le", {"rf64": "always"}),
    "a.w64": ("w64", "pcm_s16le", {}),
    "a.aiff": ("aiff", "pcm_s16be", {}),
    "a.au": ("au", "pcm_s16be", {}),
    "a.caf": ("caf", "pcm_s16le", {}),
    "a.flac": ("flac", "flac", {}),
    "flac.oga": ("ogg", "flac", {}),
    "flac.mka": ("matroska", "flac", {}),
    "alac.m4a": ("ipod", "alac", {}),
    "a.wv": ("wv", "wavpack", {}),
}


def lossless(samples, name, rate=16000):
    container, codec, options = LOSSLESS[name]
    return encode(samples, container, codec, rate, **options)
