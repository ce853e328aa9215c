"""Several searches for each image, advanced together: the parts that `race` is made of."""

import math
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from oodarena.attacks.objective import Objective, Worst
from oodarena.attacks.race.soft_backward import SoftBackward
from oodarena.attacks.threats import PIXELS, Threat, per_image


@dataclass(frozen=True)
class Round:
    """Each pair falls along a cosine from its first value to its second."""

    arms: int
    steps: int
    step_size: tuple[float, float]
    """In radii, where the gradients agree."""
    reach: tuple[float, float] = (0, 0)
    softness: tuple[float, float] = (0.002, 0.002)
    """With `reach`, the width of `SoftBackward`."""
    decay: float = 0.5
    """Of the running sum of gradients."""
    on_own_score: bool = False

    def at(self, step: int) -> list[float]:
        """The step size, the softness and the reach."""
        done = (1 - math.cos(math.pi * step / max(self.steps - 1, 1))) / 2
        return [first + done * (last - first) for first, last in (self.step_size, self.softness, self.reach)]


@dataclass
class Arms:
    """Every tensor has `width` consecutive rows for each image."""

    width: int
    owners: Tensor
    """The image's place in the batch."""
    centres: Tensor
    points: Tensor
    momentum: Tensor
    targets: Tensor
    pace: Tensor
    """Scales the step size."""
    lowest: Tensor
    """The lowest score that the arm has seen."""

    @classmethod
    def starting_at(cls, images: Tensor, points: Tensor, targets: Tensor, pace: Tensor) -> "Arms":
        """The arms move `points` in place."""
        width = len(points) // len(images)
        owners = torch.arange(len(images), device=images.device).repeat_interleave(width)
        lowest = torch.full_like(pace, torch.inf)
        centres = images.index_select(0, owners)
        return cls(width, owners, centres, points, torch.zeros_like(points), targets, pace, lowest)

    @property
    def images(self) -> Tensor:
        return self.owners[:: self.width]

    def take(self, columns: Tensor) -> "Arms":
        """Keep the arms that each image's row of `columns` names."""
        first = torch.arange(len(columns), device=columns.device)[:, None] * self.width
        return self._rows((first + columns).flatten(), columns.shape[1])

    def best(self, count: int) -> "Arms":
        return self.take(self.lowest.view(-1, self.width).argsort(dim=1, stable=True)[:, :count])

    def where(self, wanted: Tensor) -> "Arms":
        """Keep the images for which `wanted`, which covers the whole batch, is true."""
        rows = wanted[self.owners].nonzero()[:, 0]
        return self if len(rows) == len(self.owners) else self._rows(rows, self.width)

    def _rows(self, rows: Tensor, width: int) -> "Arms":
        tensors = (value for value in vars(self).values() if isinstance(value, Tensor))
        return Arms(width, *(tensor.index_select(0, rows) for tensor in tensors))

    def advance(self, objective: Objective, threat: Threat, plan: Round) -> Worst:
        """Take the round's steps, and return each image's worst point among them."""
        # Taking each batch through all of its steps keeps its state in the processor's cache.
        parts = objective.batcher.map(partial(self._advance, objective, threat, plan), len(self.points))
        worst = Worst.of_parts(parts)
        self.lowest = torch.minimum(self.lowest, worst.score)
        return worst.over_arms(self.width)

    def _advance(self, objective: Objective, threat: Threat, plan: Round, rows: slice) -> Worst:
        points, momentum, pace = self.points[rows], self.momentum[rows], per_image(self.pace[rows])
        project, worst = threat.projection(self.centres[rows]), Worst.before_search(points)
        effort, rounding = momentum.abs(), SoftBackward(0)
        for step in range(plan.steps):
            size, softness, reach = plan.at(step)
            rounding = SoftBackward(softness, reach, rounding.samples)
            _, score, gradient = replace(objective, backward_rule=rounding).slope(points, self.targets[rows])
            worst.consider(points, score)
            magnitude = gradient.abs()
            typical = magnitude.mean(PIXELS, keepdim=True).clamp_min_(torch.finfo(gradient.dtype).tiny)
            momentum = gradient.div_(typical).add_(momentum, alpha=plan.decay)
            effort = magnitude.div_(typical).add_(effort, alpha=plan.decay)
            direction = threat.steady_direction(momentum, effort, points)
            points = project(points.addcmul(direction, pace, value=size * threat.eps))
        worst.consider(points, objective.score(points))
        self.points[rows], self.momentum[rows] = points, momentum
        return worst
