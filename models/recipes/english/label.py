"""Label untranscribed recordings with Whisper: label.py MODEL LIST OUTPUT.jsonl

MODEL is a CTranslate2 Whisper folder and LIST names one recording a line. Short clips share a
30 s window, and words go back to their clip by time. A doubtful word becomes `<unk>`, which
training skips, so the rest of its sentence is still used. A rerun goes on where it stopped.
"""

import json
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

import ctranslate2
import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer
from transformers import WhisperFeatureExtractor

from stapes.audio.files import read_audio

RATE = 16000
WINDOW = 30 * RATE
GAP = RATE // 4
WHISPER_FRAME = 320
WINDOWS_PER_BATCH = 8
DOUBTFUL_BELOW = 0.45


@dataclass
class Window:
    samples: NDArray[np.float32] = field(default_factory=lambda: np.zeros(WINDOW, np.float32))
    paths: list[str] = field(default_factory=list)
    ends: list[int] = field(default_factory=list)


def trimmed(samples: NDArray[np.float32]) -> NDArray[np.float32]:
    """The clip at a standard level, without the quiet at its ends."""
    blocks = samples[: len(samples) // 800 * 800].reshape(-1, 800)
    level = np.sqrt((np.diff(blocks) ** 2).mean(axis=1)) + 1e-6
    lasting = np.minimum(level[1:], level[:-1])  # A click is one block long.
    loud = np.flatnonzero(lasting >= 0.08 * np.percentile(lasting, 95))
    speech = blocks[max(loud[0] - 3, 0) : loud[-1] + 6].ravel()
    return (speech * (0.06 / (speech.std() + 1e-6)))[: WINDOW - GAP].astype(np.float32)


def packed(paths: Iterable[str]) -> Iterator[Window]:
    """Windows filled first-fit from a few open ones, so that little of each is padding."""
    filling: list[Window] = []
    for path in paths:
        clip = trimmed(read_audio(path, RATE))
        window = next((w for w in filling if w.ends[-1] + len(clip) <= WINDOW), None)
        if window is None:
            if len(filling) == 3:
                yield filling.pop(0)
            filling.append(window := Window())
        start = window.ends[-1] if window.ends else 0
        window.samples[start : start + len(clip)] = clip
        window.paths.append(path)
        window.ends.append(start + len(clip) + GAP)
    yield from filling


def clip_texts(
    window: Window, tokens: list[int], alignment: object, tokenizer: Tokenizer
) -> list[str]:
    last_frame = dict(alignment.alignments)  # type: ignore[attr-defined]
    probability = alignment.text_token_probs  # type: ignore[attr-defined]
    pieces = [tokenizer.decode([token]) for token in tokens]
    starts = [i for i, piece in enumerate(pieces) if i == 0 or piece.startswith(" ")]
    clips: list[list[str]] = [[] for _ in window.paths]
    for start, end in zip(starts, [*starts[1:], len(tokens)], strict=False):
        spoken = [i for i in range(start, end) if any(c.isalnum() for c in pieces[i])]
        if spoken:
            sample = last_frame[spoken[0]] * WHISPER_FRAME - GAP // 2
            clip = min(int(np.searchsorted(window.ends, sample)), len(clips) - 1)
            sure = min(probability[i] for i in spoken) >= DOUBTFUL_BELOW
            # A sentence's first word shares its probability with other spellings and quotes.
            sure = sure or (not clips[clip] and probability[spoken[0]] >= 0.2 and len(spoken) == 1)
            clips[clip].append(tokenizer.decode(tokens[start:end]).strip() if sure else "<unk>")
    return [" ".join(words) for words in clips]


def main(model_folder: Path, listing: Path, output: Path) -> None:
    model = ctranslate2.models.Whisper(str(model_folder), compute_type="int8", intra_threads=1)
    tokenizer = Tokenizer.from_file(str(model_folder / "tokenizer.json"))
    extractor = WhisperFeatureExtractor()
    start, plain, end = (
        tokenizer.token_to_id(f"<|{name}|>")
        for name in ("startoftranscript", "notimestamps", "endoftext")
    )
    output.touch()
    done = {json.loads(line)["path"] for line in output.read_text().splitlines()}
    windows = packed(path for path in listing.read_text().splitlines() if path not in done)
    while batch := list(islice(windows, WINDOWS_PER_BATCH)):
        mel = extractor([w.samples for w in batch], sampling_rate=RATE, return_tensors="np")
        encoded = model.encode(ctranslate2.StorageView.from_array(mel.input_features))
        results = model.generate(
            encoded, [[start, plain]] * len(batch), beam_size=1, max_length=280
        )
        texts = [[token for token in r.sequences_ids[0] if token < end] for r in results]
        alignments = model.align(encoded, [start], texts, 3000)
        with output.open("a") as lines:
            for window, tokens, alignment in zip(batch, texts, alignments, strict=True):
                labels = clip_texts(window, tokens, alignment, tokenizer)
                for path, text in zip(window.paths, labels, strict=True):
                    print(json.dumps({"path": path, "text": text}), file=lines)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:4]))
