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
from stapes.errors import DeviceError, ModelError
from stapes.events import Word, ends_unspaced

SAMPLE_RATE = 16000
WINDOW_SECONDS = 30

_FFT, _HOP = 400, 160
_ATTENTION_FRAME_SECONDS = 0.02
_POSITIONS, _PROMPT_TOKENS = 448, 120
_CONTEXT_TOKENS = 32
# Frames of padding that the encoder gets after the audio, in place of the rest of 30 s.
_QUICK_PADDING, _CAREFUL_PADDING, _LEAST_FRAMES = 100, 600, 300
_QUICK_SECONDS = 22  # a longer window costs so much that the careful search adds little
_SILENT_OUTPUTS, _SILENT_LEVEL = 150, -0.7
_TOKENS_PER_SECOND = 9  # twice what fast speech needs
_TOKENS_PER_FOREIGN_SECOND = 25  # some scripts take several for a letter
_BEAM = 4


@dataclass(frozen=True)
class Request:
    samples: NDArray[np.float32]
    language: str = "en"
    hints: str = ""
    """Suggests spellings."""
    context: str = ""
    """What was said just before."""
    quick_tokens: int | None = None
    """Asks for a quick reading of at most so many tokens: greedy, and with little padding. It is
    several times faster, but misses the end more often, and loops."""


@dataclass(frozen=True)
class Reading:
    words: Sequence[Word]
    """Times are from the window's start, and rough: they come from where the model attended."""
    no_speech: float = 0.0
    """The model's own probability that nobody speaks."""
    ran_on: bool = False
    """It was stopped at its limit of tokens."""
    is_quick: bool = False
    """A careful reading may do better."""


class Whisper:
    def __init__(
        self, folder: Path, device: str, workers: int, threads: int, *, plain: bool = False
    ) -> None:
        """`plain` is Whisper as others run it, to compare with: full windows, and no beam."""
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
        self._storage = ctranslate2.StorageView.from_array
        self._filters = mel_filters(self._model.n_mels)
        self._end, self._beam = self._special("endoftext"), 1 if plain else _BEAM
        self.languages = self._vocabulary.languages() if self._model.is_multilingual else ("en",)
        self._silence: NDArray[np.float32] | None = None
        # A GPU gains little by it, and the large-v3 family (128 bins) is untried.
        if not plain and device == "cpu" and self._model.n_mels == 80:
            quiet = np.full((1, 80, WINDOW_SECONDS * SAMPLE_RATE // _HOP), _SILENT_LEVEL, "f4")
            self._silence = np.array(self._model.encode(self._storage(quiet)))[0]
        if device == "cuda":
            try:  # CUDA's libraries are loaded on first use.
                self.read(Request(np.zeros(SAMPLE_RATE, np.float32)))
            except RuntimeError as error:
                cure = "; run: pip install nvidia-cublas-cu12" if "cublas" in str(error) else ""
                raise DeviceError(f"Whisper cannot run on CUDA here: {error}{cure}") from error

    def read(self, request: Request) -> Reading:
        seconds, is_english = len(request.samples) / SAMPLE_RATE, request.language == "en"
        pace = _TOKENS_PER_SECOND if is_english else _TOKENS_PER_FOREIGN_SECOND
        limit = min(int(seconds * pace) + 12, _POSITIONS // 2)
        is_quick = False
        if request.quick_tokens and self._silence is not None and seconds < _QUICK_SECONDS:
            is_quick, limit = True, min(limit, request.quick_tokens) if is_english else limit
        encoded = self._encoded(request.samples, _QUICK_PADDING if is_quick else _CAREFUL_PADDING)
        start = [self._special("startoftranscript")]
        if self._model.is_multilingual:
            start += [self._special(request.language), self._special("transcribe")]
        hints = self._encode(request.hints)[:_PROMPT_TOKENS]
        hints += self._encode(request.context)[-_CONTEXT_TOKENS:]
        opening = [*start, self._special("notimestamps")]
        if hints:
            opening = [self._special("startofprev"), *hints, *opening]
        (result,) = self._model.generate(
            encoded,
            [opening],
            beam_size=1 if is_quick else self._beam,
            max_length=min(max(2 * limit, len(opening) + limit), _POSITIONS),  # It uses half.
            return_no_speech_prob=True,
        )
        tokens, words = [token for token in result.sequences_ids[0] if token < self._end], []
        if tokens:
            frames = max(len(request.samples) // _HOP, 20)
            words = self._words(tokens, self._model.align(encoded, start, [tokens], frames)[0])
        return Reading(words, result.no_speech_prob, len(tokens) >= limit, is_quick)

    def _encoded(self, samples: NDArray[np.float32], padding: int) -> Any:
        """The encoder's work grows with its window, and most of 30 s is usually padding. But a
        decoder that sees no padding does not know to stop. So it gets a sample of the outputs for
        silence, which were worked out once, after those of a short window."""
        features = log_mel(samples, self._filters)[None]
        if self._silence is None:
            return self._model.encode(self._storage(features))
        frames = max(len(samples) // _HOP + padding, _LEAST_FRAMES) // 2 * 2
        window = np.ascontiguousarray(features[:, :, :frames])
        (outputs,), last = np.array(self._model.encode(self._storage(window))), len(self._silence)
        places = np.linspace(len(outputs), last - 1, min(_SILENT_OUTPUTS, last - len(outputs)))
        return self._storage(np.concatenate([outputs, self._silence[places.astype(int)]])[None])

    def _words(self, tokens: list[int], alignment: Any) -> list[Word]:
        first_frames = dict(reversed(alignment.alignments))
        last_frame = alignment.alignments[-1][1]
        pieces = [self._vocabulary.decode([token]) for token in tokens]
        starts = [0]
        for i in range(1, len(tokens)):
            # Chinese and Japanese have no spaces, so there a word ends wherever a letter does.
            is_letter = pieces[i][:1].isalnum() or pieces[i][:1] == "\ufffd"
            if pieces[i][:1] == " " or (
                is_letter and ends_unspaced(self._vocabulary.decode(tokens[starts[-1] : i]))
            ):
                starts.append(i)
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
