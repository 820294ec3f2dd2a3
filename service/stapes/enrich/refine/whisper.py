"""Whisper on CTranslate2: up to 30 seconds of audio in, timed words out."""

import ctypes
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import metadata
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stapes.enrich.refine.vocabulary import Vocabulary
from stapes.errors import DeviceError, ModelError, OptionError
from stapes.events import Word

SAMPLE_RATE = 16000
WINDOW_SECONDS = 30

_FFT, _HOP = 400, 160
_ATTENTION_FRAME_SECONDS = 0.02
_POSITIONS, _PROMPT_TOKENS = 448, 120
_QUICK_FRAMES, _QUICK_PADDING, _QUICK_SHARE = 1000, 300, 0.8
_TOKENS_PER_SECOND = 9  # twice what fast speech needs


@dataclass(frozen=True)
class Reading:
    words: Sequence[Word]
    """Times are from the window's start, and rough: they come from where the model attended."""
    no_speech: float = 0.0
    """The model's own probability that nobody speaks."""
    ran_on: bool = False
    """It was stopped, having written more than anyone could say in the time."""
    is_quick: bool = False
    """It came from a shortened window, so a full one may do better."""


class Whisper:
    def __init__(
        self, folder: Path, device: str, language: str, workers: int, threads: int, beam: int = 4
    ) -> None:
        import ctranslate2

        self._vocabulary = Vocabulary(folder / "tokenizer.json")
        self._special, self._encode = self._vocabulary.special, self._vocabulary.encode
        if device == "cuda":
            load_cublas()
        try:
            self._model = ctranslate2.models.Whisper(
                str(folder),
                device,
                compute_type="int8",
                inter_threads=workers,
                intra_threads=threads,
            )
        except (RuntimeError, ValueError, IndexError, MemoryError) as error:  # its C++ errors
            if "CUDA" in str(error):
                raise DeviceError(f"Whisper cannot run on CUDA here: {error}") from error
            raise ModelError(f"cannot load the Whisper model in {folder}: {error}") from error
        self._beam = beam
        self._storage = ctranslate2.StorageView.from_array
        self._filters = mel_filters(self._model.n_mels)
        # A GPU gains little by it, and the large-v3 family (128 bins) is untried.
        self._may_hurry = device == "cpu" and self._model.n_mels == 80
        self._start = [self._special("startoftranscript")]
        is_known = len(language) <= 3 and self._special(language) is not None
        if not (is_known if self._model.is_multilingual else language == "en"):
            raise OptionError(f"this Whisper model does not know the language {language!r}")
        if self._model.is_multilingual:
            self._start += [self._special(language), self._special("transcribe")]
        self._end = self._special("endoftext")
        if device == "cuda":
            try:  # CUDA's libraries are loaded on first use.
                self.read(np.zeros(SAMPLE_RATE, np.float32))
            except RuntimeError as error:
                cure = "; run: pip install nvidia-cublas-cu12" if "cublas" in str(error) else ""
                raise DeviceError(f"Whisper cannot run on CUDA here: {error}{cure}") from error

    def read(
        self, samples: NDArray[np.float32], prompt: str = "", prefix: str = "", quick: bool = False
    ) -> Reading:
        """`prompt` suggests spellings. `prefix` is the known text of the audio's start.

        `quick` leaves out most of the silence that pads the audio to 30 s, and searches
        greedily. That is several times faster for a short utterance, but the model then misses
        its end more often, and loops.
        """
        features = log_mel(samples, self._filters)
        needed = max(len(samples) // _HOP + _QUICK_PADDING, _QUICK_FRAMES) // 2 * 2
        is_quick = quick and self._may_hurry and needed < _QUICK_SHARE * features.shape[1]
        if is_quick:
            features = np.ascontiguousarray(features[:, :needed])
        encoded = self._model.encode(self._storage(features[None]))
        hints, known = self._encode(prompt)[:_PROMPT_TOKENS], self._encode(prefix)
        opening = [*self._start, self._special("notimestamps"), *known]
        if hints:
            opening = [self._special("startofprev"), *hints, *opening]
        limit = min(int(len(samples) / SAMPLE_RATE * _TOKENS_PER_SECOND) + 12, _POSITIONS // 2)
        (result,) = self._model.generate(
            encoded,
            [opening],
            beam_size=1 if is_quick else self._beam,
            max_length=min(max(2 * limit, len(opening) + limit), _POSITIONS),  # It uses half.
            return_no_speech_prob=True,
        )
        tokens = [token for token in result.sequences_ids[0] if token < self._end]
        if len(tokens) >= limit:
            return Reading((), result.no_speech_prob, ran_on=True, is_quick=is_quick)
        if len(tokens) <= len(known):  # The result repeats the prefix.
            return Reading((), result.no_speech_prob, is_quick=is_quick)
        frames = max(len(samples) // _HOP, 20)
        (alignment,) = self._model.align(encoded, self._start, [tokens], frames)
        words = self._words(tokens, len(known), alignment)
        return Reading(words, result.no_speech_prob, is_quick=is_quick)

    def _words(self, tokens: list[int], skipped: int, alignment: Any) -> list[Word]:
        first_frames = dict(reversed(alignment.alignments))
        last_frame = alignment.alignments[-1][1]
        pieces = [self._vocabulary.decode([token]) for token in tokens]
        starts = [i for i in range(skipped, len(tokens)) if i == skipped or pieces[i][:1] == " "]
        words = []
        for first, last in pairwise([*starts, len(tokens)]):
            if not (text := "".join(self._vocabulary.decode(tokens[first:last]).split())):
                continue
            # Punctuation takes up the pause that follows a word.
            spoken = [i for i in range(first, last) if any(map(str.isalnum, pieces[i]))] or [first]
            start, end = (first_frames.get(i, last_frame) for i in (spoken[0], spoken[-1] + 1))
            confidence = min(alignment.text_token_probs[i] for i in spoken)
            words.append(
                Word(
                    text,
                    start * _ATTENTION_FRAME_SECONDS,
                    end * _ATTENTION_FRAME_SECONDS,
                    confidence,
                )
            )
        return words


def load_cublas() -> None:
    """CTranslate2 asks for cuBLAS 12 by name, and the loader does not look inside its wheel."""
    for wheel in metadata.distributions(name="nvidia-cublas-cu12"):
        for file in wheel.files or ():
            if file.name == "libcublas.so.12":
                ctypes.CDLL(str(file.locate()))


def log_mel(samples: NDArray[np.float32], filters: NDArray[np.float32]) -> NDArray[np.float32]:
    """Whisper's input, [bins, 3000], for audio followed by digital silence."""
    total = WINDOW_SECONDS * SAMPLE_RATE
    padded = np.pad(np.pad(samples, (0, _FFT))[:total], _FFT // 2, "reflect")
    frames = np.lib.stride_tricks.sliding_window_view(padded, _FFT)[::_HOP][: total // _HOP]
    power = np.abs(np.fft.rfft(frames * np.hanning(_FFT + 1)[:-1].astype(np.float32))) ** 2
    levels = np.full((len(filters), total // _HOP), -10, np.float32)
    levels[:, : len(frames)] = np.log10(np.maximum(filters @ power.T, 1e-10))
    return (np.maximum(levels, levels.max() - 8) + 4) / 4  # type: ignore[no-any-return]


def mel_filters(bins: int) -> NDArray[np.float32]:
    """Triangles of equal area on Slaney's scale, which is linear below 1 kHz (15 mel)."""
    log_step = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(SAMPLE_RATE / 2000) / log_step, bins + 2)
    corners = np.where(mels < 15, mels * 200 / 3, 1000 * np.exp(log_step * (mels - 15)))
    hertz = np.fft.rfftfreq(_FFT, 1 / SAMPLE_RATE)
    triangles = [
        np.interp(hertz, corners[i : i + 3], [0, 2 / (corners[i + 2] - corners[i]), 0])
        for i in range(bins)
    ]
    return np.array(triangles, np.float32)
