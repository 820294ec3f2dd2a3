"""Reading the same bytes as a file, a pipe and a live stream."""

import numpy as np

from stapes.audio.files import AudioReader
from stapes.audio.live import LiveAudio
from support.recordings import Pipe


def read(source, **options):
    """Samples in [frames, channels], their rate, and the warnings."""
    with AudioReader(source, **options) as reader:
        return np.concatenate(list(reader.blocks())), reader.sample_rate, reader.warnings


def heard_every_way(data, size=997, **options):
    """What `read` gives, once a pipe and a live stream have been found to give the same."""
    samples, rate, warnings = read(data, **options)
    piped, _, piped_warnings = read(Pipe(data), **options)
    audio = LiveAudio(**options)
    pieces = [p for i in range(0, len(data), size) for p in audio.feed(data[i : i + size])]
    live = np.frombuffer(b"".join([*pieces, *audio.finish()]), np.float32)
    assert (audio.format.sample_rate, audio.format.channels) == (rate, samples.shape[1])
    np.testing.assert_array_equal(piped, samples)
    np.testing.assert_array_equal(live, samples.ravel())
    assert len(warnings) == len(piped_warnings) == len(audio.warnings)
    return samples, rate, warnings
