"""All that a run needs to go on after a kill, as one file of plain tensors and numbers."""

import pickle
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch

from stapes_models.network import Network, Shape
from stapes_models.training.alignment import Alignment
from stapes_models.training.dataset import DataError
from stapes_models.training.model import Model

FORMAT_VERSION = 1


@dataclass
class Progress:
    steps: int = 0
    epochs: float = 0.0
    seconds: float = 0.0
    hours_heard: float = 0.0
    network_aligns: bool = False


@dataclass
class Checkpoint:
    model: Model
    tokens: list[str]
    progress: Progress
    optimisers: list[dict[str, Any]] = field(default_factory=list)
    alignments: dict[str, list[Alignment | None]] = field(default_factory=dict)  # by data set


def save(path: Path, checkpoint: Checkpoint) -> None:
    saved = {
        "version": FORMAT_VERSION,
        "shape": asdict(checkpoint.model.network.shape),
        "model": checkpoint.model.state_dict(),
        "tokens": checkpoint.tokens,
        "progress": asdict(checkpoint.progress),
        "optimisers": checkpoint.optimisers,
        "alignments": {key: _packed(found) for key, found in checkpoint.alignments.items()},
    }
    partial = path.with_suffix(".partial")
    torch.save(saved, partial)
    partial.replace(path)


def load(path: Path, tokens: list[str]) -> Checkpoint:
    try:
        saved = torch.load(path, "cpu", weights_only=True)
        if saved["version"] > FORMAT_VERSION:
            raise ValueError(f"format version {saved['version']} needs a newer stapes")
        if saved["tokens"] != tokens:
            raise ValueError("its tokens are not those of the data")
        model = Model(Network(Shape(**saved["shape"])), saved["model"]["mean"].numpy())
        model.load_state_dict(saved["model"])
        alignments = {key: _unpacked(*value) for key, value in saved["alignments"].items()}
        progress = Progress(**saved["progress"])
        return Checkpoint(model, tokens, progress, saved["optimisers"], alignments)
    except (RuntimeError, ValueError, LookupError, EOFError, OSError, pickle.PickleError) as error:
        cause = str(error) if type(error) is ValueError else "it is damaged"
        raise DataError(
            f"cannot resume from {path}: {cause}; remove it or choose another --output"
        ) from error


def _packed(alignments: list[Alignment | None]) -> list[torch.Tensor]:
    """Four tensors in all, as thousands of small ones save slowly."""
    lengths = torch.tensor([len(found.word) if found else 0 for found in alignments])
    fields = zip(*filter(None, alignments), strict=True)
    return [lengths, *(torch.from_numpy(np.concatenate(field)) for field in fields)]


def _unpacked(lengths: torch.Tensor, *fields: torch.Tensor) -> list[Alignment | None]:
    if not fields:
        return [None] * len(lengths)
    parts = zip(*(np.split(f.numpy(), lengths.cumsum(0)[:-1].numpy()) for f in fields), strict=True)
    return [Alignment(*part) if len(part[0]) else None for part in parts]
