"""Muon (Jordan et al. 2024) for convolutions.

torch's own takes only matrices, and works in bfloat16, which is slow on CPUs that lack it.
"""

from collections.abc import Collection
from typing import Any

import torch
from torch import Tensor

NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
NEWTON_SCHULZ_STEPS = 5
FILTER_DECAY = 0.02


def orthogonalized(matrix: Tensor) -> Tensor:
    """The same singular vectors, with singular values near 1."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalized(matrix.T).T
    linear, cubic, quintic = NEWTON_SCHULZ
    matrix = matrix / matrix.norm().clamp_min(1e-7)
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = matrix @ matrix.T
        matrix = matrix.addmm(gram.addmm(gram, gram, beta=cubic, alpha=quintic), matrix, beta=linear)
    return matrix


class Muon(torch.optim.SGD):
    """Filters and `matrices` take orthogonalised Nesterov steps, and all other parameters SGD's."""

    def __init__(self, *arguments: Any, matrices: Collection[Tensor] = (), **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.matrices = set(matrices)

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for weight in group["params"]:
                if (weight.ndim == 4 or weight in self.matrices) and weight.grad is not None:
                    self._step_filters(weight, group["lr"], group["momentum"])
                    weight.grad = None  # SGD passes over what has no gradient.
        return super().step(closure)

    def _step_filters(self, weight: Any, rate: float, momentum: float) -> None:
        velocity = self.state[weight].setdefault("momentum_buffer", torch.zeros_like(weight))
        ahead = weight.grad.add(velocity.mul_(momentum).add_(weight.grad), alpha=momentum)
        weight.mul_(1 - rate * FILTER_DECAY).sub_(orthogonalized(ahead.flatten(1)).reshape_as(weight), alpha=rate)
