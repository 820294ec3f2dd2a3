"""FFmpeg's decoded frames as float32 [frames, channels], in the format of the first."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from av import AudioFrame

_SAMPLE_TYPES = {"u8": "u1", "s16": "i2", "s32": "i4", "s64": "i8", "flt": "f4", "dbl": "f8"}


class FrameJoiner:
    """Converts runs of `seconds`, as converting each frame costs half as much as decoding it."""

    def __init__(self, sample_rate: int, layout: str, channels: int, seconds: float) -> None:
        import av

        self._sample_rate, self._layout, self._channels = sample_rate, layout, channels
        self._wanted = seconds * sample_rate
        self._format: tuple[str, int, int] | None = None
        self._queue = av.AudioFifo()

    def add(self, frame: "AudioFrame") -> list[NDArray[np.float32]]:
        ready = []
        # Joined MP3s and chained Oggs change format on the way.
        form = frame.format.name, frame.layout.nb_channels, frame.sample_rate
        if form != self._format:
            ready = self.flush()
            self._begin(form)
        frame.pts = None
        for fitting in self._resampler.resample(frame) if self._resampler else (frame,):
            self._queue.write(fitting)
        return ready + self.flush() if self._queue.samples >= self._wanted else ready

    def flush(self) -> list[NDArray[np.float32]]:
        joined = self._queue.read() if self._queue.samples else None
        return [self._samples(joined)] if joined else []

    def _begin(self, form: tuple[str, int, int]) -> None:
        import av

        self._format, self._queue = form, av.AudioFifo()
        # PyAV cannot list 8 planes.
        fits = form[1:] == (self._channels, self._sample_rate) and self._channels < 8
        self._resampler = (
            None if fits else av.AudioResampler("flt", self._layout, self._sample_rate)
        )

    def _samples(self, frame: "AudioFrame") -> NDArray[np.float32]:
        kind = _SAMPLE_TYPES[frame.format.name.removesuffix("p")]
        planes = frame.planes
        count = frame.samples * self._channels // len(planes)
        columns = [np.frombuffer(plane, kind, count) for plane in planes]  # type: ignore[call-overload]
        stored = columns[0] if len(columns) == 1 else np.stack(columns, axis=1)
        samples: NDArray[np.float32] = stored.astype(np.float32).reshape(-1, self._channels)
        if kind == "u1":
            samples -= 128
        if kind[0] != "f":
            samples *= 2.0 ** (1 - 8 * stored.itemsize)
        return samples
