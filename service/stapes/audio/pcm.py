"""Headerless audio: its encodings, and their decoding to mono float32."""

import numpy as np
from numpy.typing import NDArray

from stapes.errors import AudioError

# The order numbers the encodings for service/native/dsp/pcm.c.
SAMPLE_BYTES = {
    "pcm_s16le": 2,
    "pcm_f32le": 4,
    "mulaw": 1,
    "alaw": 1,
    "pcm_u8": 1,
    "pcm_s24le": 3,
    "pcm_s32le": 4,
    "pcm_f64le": 8,
}
