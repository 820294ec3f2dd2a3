"""The training loop: its schedule, alignments and reports."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from stapes_models.training import checkpoint, denormals
from stapes_models.training.augmentation import Augmenter
from stapes_models.training.batches import Batch, Batches
from stapes_models.training.dataset import FRAMES_PER_SECOND, Dataset
from stapes_models.training.flat_start import flat_start
from stapes_models.training.regularisation import STRONG, Regularisation
from stapes_models.training.sequence_loss import Competitors, token_ngrams
from stapes_models.training.step import Step
from stapes_models.training.units import WILDCARD
from stapes_models.training.workers import from_workers

REPORT_SECONDS = 60
REPORTS_PER_EVALUATION = 10
WARM_UP_STEPS = 40
DECAY_SHARE = 0.7
# A network that has come this far aligns better than the Gaussians.
HOURS_TO_ALIGN, STEPS_TO_ALIGN = 20, 500


@dataclass(frozen=True)
class Schedule:
    """Training ends after `epochs` or `minutes`, whichever comes first."""

    epochs: float = 30.0
    minutes: float = float("inf")
    rate: float = 0.004
    rows: int = 40
    seed: int = 0
    regularise: bool = False
    sequence_loss: int = 0  # contexts of its n-gram
    workers: int = 0


class Trainer:
    def __init__(
        self,
        state: checkpoint.Checkpoint,
        schedule: Schedule,
        path: Path,
        report: Callable[[str], None],
    ) -> None:
        model = state.model
        self.model, self.schedule, self.progress = model, schedule, state.progress
        self._saved, self._path, self._report = state, path, report
        self._regularisation = STRONG if schedule.regularise else Regularisation()
        self._learn = Step(model, state.optimisers, self._regularisation)
        self._alignments = state.alignments

    @property
    def done(self) -> float:
        """The share of the schedule that lies behind."""
        by_time = self.progress.seconds / 60 / self.schedule.minutes
        return min(max(self.progress.epochs / self.schedule.epochs, by_time), 1.0)

    @denormals.flushed()
    def run(self, data: Sequence[Dataset], dev: Sequence[Dataset]) -> None:
        progress, batches, reports = self.progress, None, 0
        if self.schedule.sequence_loss:
            self._learn.competitors = self._competitors(data)
        while self.done < 1:
            can_align = progress.hours_heard >= HOURS_TO_ALIGN and progress.steps >= STEPS_TO_ALIGN
            if can_align and not progress.network_aligns:
                progress.network_aligns, batches = True, None
                self._alignments.clear()
            if batches is None:
                batches = from_workers(self._batches(data), self.schedule.workers)
            self._train_until_report(batches)
            self._save()
            reports += 1
            if dev and (reports % REPORTS_PER_EVALUATION == 0 or self.done == 1):
                rates = (f"{d.name} {self.model.token_error_rate(d.recordings):.1%}" for d in dev)
                self._report(f"token errors: {', '.join(rates)}")

    def _save(self) -> None:
        self._saved.optimisers = [optimiser.state_dict() for optimiser in self._learn.optimisers]
        checkpoint.save(self._path, self._saved)

    def _competitors(self, data: Sequence[Dataset]) -> Competitors:
        transcripts = (
            [token for word in recording.words for token in word if token != WILDCARD]
            for dataset in data
            for recording in dataset.recordings
        )
        tokens, device = self.model.network.shape.tokens, self.model.mean.device
        ngrams = token_ngrams(transcripts, tokens, self.schedule.sequence_loss)
        kind = torch.bfloat16 if device.type == "cuda" else torch.float32
        return Competitors(ngrams).to(device, kind)

    def _batches(self, data: Sequence[Dataset]) -> Batches:
        missing = {d.fingerprint: d for d in data if d.fingerprint not in self._alignments}
        if recordings := [r for d in missing.values() for r in d.recordings]:
            self._report(f"aligning {len(recordings)} recordings")
            found = iter(
                self.model.align(recordings)
                if self.progress.network_aligns
                else flat_start(recordings, self.model.network.shape.tokens)
            )
            for key, dataset in missing.items():
                self._alignments[key] = [next(found) for _ in dataset.recordings]
            self._save()
        aligned = [
            (recording, alignment)
            for d in data
            for recording, alignment in zip(
                d.recordings, self._alignments[d.fingerprint], strict=True
            )
            if alignment and recording.words
        ]
        noises = [r.frames for d in data for r in d.recordings if not r.words]
        random = np.random.default_rng([self.schedule.seed, self.progress.steps])
        mean = self.model.mean.cpu().numpy()
        augmenter = Augmenter(random, noises, len(mean))
        return Batches(aligned, augmenter, mean, self.schedule.rows, self._regularisation.shuffled)

    def _train_until_report(self, batches: Iterator[Batch]) -> None:
        progress = self.progress
        losses: list[Tensor] = []
        seconds, hours = progress.seconds, progress.hours_heard
        while not losses or (self.done < 1 and progress.seconds - seconds < REPORT_SECONDS):
            started = time.monotonic()
            batch = next(batches)
            losses.append(self._step(batch))
            progress.steps += 1
            progress.epochs += batch.epochs
            progress.hours_heard += batch.features[..., 0].numel() / FRAMES_PER_SECOND / 3600
            progress.seconds += time.monotonic() - started
        ctc, framewise = torch.stack(losses).nanmean(dim=0).tolist()
        speed = (progress.hours_heard - hours) * 3600 / (progress.seconds - seconds)
        self._report(
            f"{self.done:4.0%}  step {progress.steps}  epoch {progress.epochs:.1f}  "
            f"{progress.hours_heard:.1f} h heard  CTC {ctc:.3f}  frames {framewise:.3f}  "
            f"{speed:.0f}x real time"
        )

    def _step(self, batch: Batch) -> Tensor:
        ramp = min((self.progress.steps + 1) / WARM_UP_STEPS, (1 - self.done) / DECAY_SHARE, 1)
        return self._learn(batch, self.schedule.rate * ramp, 0.2 + 0.8 * max(1 - 2 * self.done, 0))
