"""The training loop: its schedule, losses and optimisers."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from stapes_models.nn import State
from stapes_models.training import checkpoint
from stapes_models.training.augmentation import Augmenter
from stapes_models.training.batches import Batch, Batches
from stapes_models.training.dataset import FRAMES_PER_SECOND, Dataset
from stapes_models.training.flat_start import flat_start
from stapes_models.training.muon import Muon

REPORT_SECONDS = 60
REPORTS_PER_EVALUATION = 10
WARM_UP_STEPS = 40
DECAY_SHARE = 0.7
WEIGHT_DECAY = 0.05
FRESH_STATE_CHANCE = 0.2
# A network that has heard this much aligns better than the Gaussians.
HOURS_TO_ALIGN = 20


@dataclass(frozen=True)
class Schedule:
    """Training ends after `epochs` or `minutes`, whichever comes first."""

    epochs: float = 30.0
    minutes: float = float("inf")
    rate: float = 0.004
    rows: int = 40
    seed: int = 0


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
        # Layers that face the features or the tokens do better with Adam.
        inner = [model.network.blocks, model.network.entry, model.network.second]
        matrices = [p for m in inner for p in m.parameters() if p.ndim > 1 and len(p) >= 16]
        others = [p for p in model.parameters() if not any(p is m for m in matrices)]
        self._optimisers: list[torch.optim.Optimizer] = [
            Muon(matrices, WEIGHT_DECAY),
            torch.optim.AdamW(others, betas=(0.9, 0.98), weight_decay=0.0),
        ]
        for optimiser, saved in zip(self._optimisers, state.optimisers, strict=False):
            optimiser.load_state_dict(saved)
        self._alignments = state.alignments
        self._states: list[State] = []

    @property
    def done(self) -> float:
        """The share of the schedule that lies behind."""
        by_time = self.progress.seconds / 60 / self.schedule.minutes
        return min(max(self.progress.epochs / self.schedule.epochs, by_time), 1.0)

    def run(self, data: Sequence[Dataset], dev: Sequence[Dataset]) -> None:
        torch.set_flush_denormal(True)
        batches, reports = None, 0
        while self.done < 1:
            if not self.progress.network_aligns and self.progress.hours_heard >= HOURS_TO_ALIGN:
                self.progress.network_aligns, batches = True, None
                self._alignments.clear()
            batches = batches or self._batches(data)
            self._train_until_report(batches)
            self._save()
            reports += 1
            if dev and (reports % REPORTS_PER_EVALUATION == 0 or self.done == 1):
                rates = (f"{d.name} {self.model.token_error_rate(d.recordings):.1%}" for d in dev)
                self._report(f"token errors: {', '.join(rates)}")

    def _save(self) -> None:
        self._saved.optimisers = [optimiser.state_dict() for optimiser in self._optimisers]
        checkpoint.save(self._path, self._saved)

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
        return Batches(aligned, Augmenter(random, noises, len(mean)), mean, self.schedule.rows)

    def _train_until_report(self, batches: Batches) -> None:
        progress = self.progress
        losses: list[tuple[float, float]] = []
        seconds, hours = progress.seconds, progress.hours_heard
        while not losses or (self.done < 1 and progress.seconds - seconds < REPORT_SECONDS):
            started, epochs = time.monotonic(), batches.epochs
            batch = next(batches)
            losses.append(self._step(batch))
            progress.steps += 1
            progress.epochs += batches.epochs - epochs
            progress.hours_heard += batch.features[..., 0].size / FRAMES_PER_SECOND / 3600
            progress.seconds += time.monotonic() - started
        ctc, framewise = np.mean(losses, axis=0)
        speed = (progress.hours_heard - hours) * 3600 / (progress.seconds - seconds)
        self._report(
            f"{self.done:4.0%}  step {progress.steps}  epoch {progress.epochs:.1f}  "
            f"{progress.hours_heard:.1f} h heard  CTC {ctc:.3f}  frames {framewise:.3f}  "
            f"{speed:.0f}x real time"
        )

    def _step(self, batch: Batch) -> tuple[float, float]:
        ctc, framewise, states = self.model.losses(batch, self._states)
        self.model.zero_grad()
        torch.autograd.backward(ctc + (0.2 + 0.8 * max(1 - 2 * self.done, 0)) * framewise)
        kept = torch.rand(len(batch.targets), 1, device=ctc.device) > FRESH_STATE_CHANCE
        self._states = [(h.detach() * kept, c.detach() * kept) for h, c in states]
        if torch.nn.utils.clip_grad_norm_(self.model.parameters(), 2.0).isfinite():
            ramp = min((self.progress.steps + 1) / WARM_UP_STEPS, (1 - self.done) / DECAY_SHARE, 1)
            for optimiser in self._optimisers:
                optimiser.param_groups[0]["lr"] = self.schedule.rate * ramp
                optimiser.step()
        else:
            self._states = []
        return ctc.item(), framewise.item()
