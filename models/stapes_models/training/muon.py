"""Muon: momentum whose update is made nearly orthogonal, for weight matrices."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

# The quintic Newton-Schulz step of Jordan et al., "Muon" (2024).
QUINTIC = 3.4445, -4.7750, 2.0315
ITERATIONS = 4
MOMENTUM = 0.9
ADAM_UPDATE_RMS = 0.2


class Muon(torch.optim.Optimizer):
    """Unlike `torch.optim.Muon` it avoids bfloat16, which most CPUs only emulate."""

    def __init__(self, matrices: Iterable[Tensor], weight_decay: float) -> None:
        super().__init__(matrices, {"lr": 0.0, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for weight in group["params"]:
                velocity = self.state[weight].setdefault("velocity", torch.zeros_like(weight))
                velocity.lerp_(weight.grad, 1 - MOMENTUM)
                update = orthogonalised(weight.grad.lerp(velocity, MOMENTUM).flatten(1))
                rate = group["lr"] * ADAM_UPDATE_RMS * max(update.shape) ** 0.5
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                weight.sub_(update.reshape(weight.shape), alpha=rate)


def orthogonalised(matrix: Tensor) -> Tensor:
    """Iterates on the small Gram matrix, and touches the large one only twice."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    gram = matrix @ matrix.T
    bound = gram.norm() + 1e-20  # of the largest squared singular value
    gram /= bound
    transform: Tensor | None = None
    for iteration in range(ITERATIONS):
        step = torch.addmm(gram, gram, gram, beta=QUINTIC[1], alpha=QUINTIC[2])
        step.diagonal().add_(QUINTIC[0])
        transform = step * bound.rsqrt() if transform is None else step @ transform
        if iteration < ITERATIONS - 1:
            gram = step @ gram @ step
    assert transform is not None
    return transform @ matrix
