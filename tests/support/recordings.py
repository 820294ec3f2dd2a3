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
    file = Pipe() if live else io.BytesIO()
    with av.open(file, "w", format=container, options=options) as output:
        track = output.add_stream(codec, rate=rate, layout=layout)
        if codec == "wavpack":
            track.format = "s16p"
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
