"""The two stages of training on a pretrained encoder: distillation, and then the tokens."""

import pickle
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from stapes_models.pretrained import distillation
from stapes_models.pretrained.acoustics import Acoustics, levelled, log_mel
from stapes_models.pretrained.encoder import StreamingEncoder
from stapes_models.pretrained.head import Head
from stapes_models.pretrained.rows import Example, Replay, Row, Rows
from stapes_models.pretrained.speech import Clip
from stapes_models.pretrained.whisper import CHUNK_SAMPLES, RATE
from stapes_models.products import Products
from stapes_models.stack import Weights
from stapes_models.training import denormals
from stapes_models.training.dataset import DataError
from stapes_models.training.model import edit_distance, greedy_tokens
from stapes_models.training.muon import Muon
from stapes_models.training.sequence_loss import Competitors, token_ngrams
from stapes_models.training.step import SEQUENCE_SHARE, WEIGHT_DECAY

FORMAT_VERSION = 1
REPORT_SECONDS = 60
REPORTS_PER_EVALUATION = 10
WARM_UP_STEPS = 30
DECAY_SHARE = 0.8
DISTILLING_RATE, ADAPTING_RATE = 1e-3, 4e-4
# As shares of the schedule. A new head's gradients would only harm the encoder.
ADAPTING_FROM, SEQUENCE_LOSS_FROM = 0.05, 0.55
REPLAYS = 3  # rows heard again, for each new one


@dataclass(frozen=True)
class Schedule:
    """After the distillation, training ends after `epochs` or `minutes`, whichever is first."""

    epochs: float
    minutes: float
    rate: float
    distil_minutes: float = 0.0
    adapt: bool = False  # whether the encoder learns the tokens too
    sequence_loss: int = 0
    seed: int = 0


@dataclass
class Progress:
    steps: int = 0
    epochs: float = 0.0
    seconds: float = 0.0
    hours_heard: float = 0.0


class Trainer:
    """Resumes from `path` if it is there, and saves to it every minute.

    `start` has the `changes` of an earlier run, or just the encoder's.
    """

    def __init__(
        self,
        encoder: StreamingEncoder,
        tokens: Sequence[str],
        products: Products,
        schedule: Schedule,
        path: Path,
        report: Callable[[str], None],
        start: Mapping[str, Weights] | None = None,
    ) -> None:
        self.encoder, self.head = encoder, Head(encoder.width, len(tokens)).to(encoder.device)
        self._learnt = nn.ModuleDict({"encoder": self.encoder, "head": self.head})
        arrays = {name: torch.tensor(array) for name, array in (start or {}).items()}
        self._head_is_new = bool(self._learnt.load_state_dict(arrays, strict=False).missing_keys)
        self._distillation = distillation.Distillation(encoder).to(encoder.device)
        self._tokens, self._products, self._schedule = list(tokens), products, schedule
        self._path, self._report = path, report
        self._distilled, self._trained = Progress(), Progress()
        inner = (p for part in (self.head.entry, self.head.blocks) for p in part.parameters())
        matrices = [p for p in inner if p.ndim > 1 and len(p) >= 16]
        others = [p for p in self.head.parameters() if not any(p is m for m in matrices)]
        self._head_optimisers = Muon(matrices, WEIGHT_DECAY), _adam([{"params": others}])
        self._encoder_optimiser = _adam(_encoder_groups(encoder))
        if path.exists():
            self._resume()

    def changes(self) -> dict[str, Weights]:
        """All that was learnt, for `merging.merged_stack`."""
        return {
            name: array.cpu().half().numpy() for name, array in self._learnt.state_dict().items()
        }

    @denormals.flushed()
    def distil(self, speech: Sequence[Sequence[Clip]], noises: Sequence[Clip]) -> None:
        progress, seconds = self._distilled, 60 * self._schedule.distil_minutes
        if progress.seconds >= seconds:
            return
        acoustics = Acoustics(self._random(progress), noises)
        rows = distillation.rows(speech, acoustics.random)
        if not progress.steps:
            sample = torch.stack([next(rows) for _ in range(distillation.CALIBRATION_ROWS)])
            self._distillation.calibrate(self.encoder, sample)

        def step(done: float) -> tuple[Tensor, int]:
            loss = self._distillation.loss(self.encoder, (row := next(rows))[None], acoustics)
            torch.autograd.backward(loss)
            _update(self._encoder_optimiser, DISTILLING_RATE * _ramp(progress, done))
            return loss, len(row)

        for line in self._reports(progress, lambda: progress.seconds / seconds, step):
            self._report(f"distilling {line}")
        # The gradients to come have another size.
        self._encoder_optimiser.state.clear()

    @denormals.flushed()
    def train(
        self, examples: Sequence[Example], noises: Sequence[Clip], dev: Sequence[Example]
    ) -> None:
        progress, schedule, device = self._trained, self._schedule, self.encoder.device
        rows = Rows(examples, Acoustics(random := self._random(progress), noises))
        rows.epochs, batches, replay = progress.epochs, rows.batches(), Replay(random)
        if self._head_is_new and not progress.steps:
            with torch.no_grad():
                sample = [self._encoded(next(batches)).flatten(0, 1) for _ in range(8)]
            self.head.calibrate(torch.cat(sample)[None])
        # Leaving the lowest blocks as they are saves a third of the way back.
        self.encoder.blocks[: len(self.encoder.blocks) // 3].requires_grad_(False)
        spelled, contexts = (tokens for _, tokens in examples), schedule.sequence_loss
        competitors = contexts and Competitors(token_ngrams(spelled, len(self._tokens), contexts))

        def step(done: float) -> tuple[Tensor, int]:
            batch, adapting = next(batches), schedule.adapt and done >= ADAPTING_FROM
            with torch.set_grad_enabled(adapting):
                fresh = self.head.standardised(self._encoded(batch))
            old = replay.sample(fresh.shape[1], REPLAYS * len(batch))
            inputs = torch.cat([fresh, *(row.values[None].to(device).float() for row in old)])
            outputs = self.head(inputs, self._products)
            loss = total = _ctc(outputs, [row.tokens for row in batch + old])
            if competitors and done >= SEQUENCE_LOSS_FROM:
                total = loss + SEQUENCE_SHARE * competitors.to(device)(outputs)
            torch.autograd.backward(total)
            ramp = _ramp(progress, done)
            for optimiser in self._head_optimisers:
                _update(optimiser, schedule.rate * ramp)
            if adapting:
                onset = min(done / ADAPTING_FROM - 1, 0.2) / 0.2
                _update(self._encoder_optimiser, ADAPTING_RATE * ramp * onset)
            for row, encoded in zip(batch, fresh, strict=True):
                replay.add(Row(encoded, row.tokens))
            progress.epochs = rows.epochs
            return loss, len(batch) * len(batch[0].values)

        def share() -> float:
            return max(progress.epochs / schedule.epochs, progress.seconds / 60 / schedule.minutes)

        for count, line in enumerate(self._reports(progress, share, step), 1):
            self._report(f"{line}  epoch {progress.epochs:.2f}")
            if dev and (count % REPORTS_PER_EVALUATION == 0 or share() >= 1):
                self._report(f"token errors: {self.token_error_rate(dev):.1%}")

    @torch.no_grad()
    def token_error_rate(self, examples: Sequence[Example]) -> float:
        self.head.eval()
        errors = 0
        for clip, tokens in examples:
            speech = levelled(torch.from_numpy(clip.samples()))
            row = Row(functional.pad(speech, (0, -len(speech) % CHUNK_SAMPLES)), tokens)
            outputs = self.head(self.head.standardised(self._encoded([row])), self._products)
            errors += edit_distance(tokens, greedy_tokens(outputs[:, 0]))
        self.head.train()
        return errors / sum(len(tokens) for _, tokens in examples)

    def _encoded(self, batch: Sequence[Row]) -> Tensor:
        features = log_mel(torch.stack([row.values for row in batch]), self.encoder.bins)
        return self.encoder(features)[-1]  # type: ignore[no-any-return]

    def _random(self, progress: Progress) -> np.random.Generator:
        return np.random.default_rng([self._schedule.seed, progress.steps])

    def _reports(
        self,
        progress: Progress,
        share: Callable[[], float],
        step: Callable[[float], tuple[Tensor, int]],
    ) -> Iterator[str]:
        """Steps until the share that is done reaches 1. A step gives its loss and its samples."""
        while share() < 1:
            losses, seconds, hours = [], progress.seconds, progress.hours_heard
            while share() < 1 and progress.seconds - seconds < REPORT_SECONDS:
                started = time.monotonic()
                loss, samples = step(share())
                losses.append(loss.item())
                progress.steps += 1
                progress.hours_heard += samples / RATE / 3600
                progress.seconds += time.monotonic() - started
            self._save()
            speed = (progress.hours_heard - hours) * 3600 / (progress.seconds - seconds)
            yield (
                f"{min(share(), 1):4.0%}  step {progress.steps}  {progress.hours_heard:.1f} h heard"
                f"  loss {np.mean(losses):.3f}  {speed:.0f}x real time"
            )

    def _parts(self) -> list[Any]:
        modules = self.encoder, self.head, self._distillation
        return [*modules, self._encoder_optimiser, *self._head_optimisers]

    def _save(self) -> None:
        saved = {
            "version": FORMAT_VERSION,
            "tokens": self._tokens,
            "progress": [vars(self._distilled), vars(self._trained)],
            "parts": [part.state_dict() for part in self._parts()],
        }
        torch.save(saved, partial := self._path.with_suffix(".partial"))
        partial.replace(self._path)

    def _resume(self) -> None:
        try:
            saved = torch.load(self._path, "cpu", weights_only=True)
            if saved["version"] > FORMAT_VERSION:
                raise ValueError(f"format version {saved['version']} needs a newer stapes")
            if saved["tokens"] != self._tokens:
                raise ValueError("its tokens are not those of the data")
            self._distilled, self._trained = (Progress(**entry) for entry in saved["progress"])
            for part, state in zip(self._parts(), saved["parts"], strict=True):
                part.load_state_dict(state)
        except (RuntimeError, ValueError, LookupError, EOFError, pickle.PickleError) as error:
            cause = error if type(error) is ValueError else "it is damaged, or of another encoder"
            raise DataError(
                f"cannot resume from {self._path}: {cause}; remove it or choose another --output"
            ) from error
        self._report(f"resuming at step {self._distilled.steps + self._trained.steps}")


def _encoder_groups(encoder: StreamingEncoder) -> list[dict[str, Any]]:
    """With multiples of the rate. The attention's tables hold large values; biases, small ones."""
    groups: dict[float, list[Tensor]] = {10: [], 1: [], 0.5: []}
    for name, parameter in encoder.named_parameters():
        groups[10 if ".attention." in name else 1 if parameter.ndim > 1 else 0.5].append(parameter)
    return [{"params": members, "multiple": multiple} for multiple, members in groups.items()]


def _adam(groups: list[dict[str, Any]]) -> torch.optim.Optimizer:
    return torch.optim.AdamW(groups, betas=(0.9, 0.98), weight_decay=0.0, fused=True)


def _ramp(progress: Progress, done: float) -> float:
    return min((progress.steps + 1) / WARM_UP_STEPS, (1 - done) / DECAY_SHARE + 0.01, 1)


def _update(optimiser: torch.optim.Optimizer, rate: float) -> None:
    parameters = [p for group in optimiser.param_groups for p in group["params"]]
    # A batch that overflowed teaches nothing.
    if nn.utils.clip_grad_norm_(parameters, 1.0).isfinite():
        for group in optimiser.param_groups:
            group["lr"] = rate * group.get("multiple", 1)
        optimiser.step()
    optimiser.zero_grad()


def _ctc(outputs: Tensor, transcripts: Sequence[list[int]]) -> Tensor:
    frames, rows, _ = outputs.shape
    targets = [token for transcript in transcripts for token in transcript]
    return functional.ctc_loss(
        outputs,
        torch.tensor(targets, dtype=torch.long, device=outputs.device),
        torch.full((rows,), frames),
        torch.tensor([len(transcript) for transcript in transcripts]),
        reduction="sum",
        zero_infinity=True,
    ) / (frames * rows)
