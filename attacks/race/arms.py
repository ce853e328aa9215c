"""Several searches for each image, advanced together."""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from oodarena.attacks.losses import OWN_SCORE
from oodarena.attacks.objective import Objective, Worst
from oodarena.attacks.race.rounds import Round
from oodarena.attacks.race.soft_backward import SoftBackward
from oodarena.attacks.threats import PIXELS, Threat, per_image


class Stride(NamedTuple):
    """Where some arms stand after a round, and the best that each saw on the way."""

    points: Tensor
    momentum: Tensor
    worst: Worst


@dataclass
class Arms:
    """Every tensor but `images` has a row for each image, and in it an entry for each of its arms."""

    images: Tensor
    threat: Threat
    points: Tensor
    targets: Tensor
    pace: Tensor
    """Scales the step size."""
    momentum: Tensor
    is_primed: bool = False
    """Whether `momentum` holds the gradients at `points`, so that the next step needs none."""

    def advance(self, objective: Objective, plan: Round, rounds_kinks: bool, owners: Tensor, lanes: Tensor) -> Worst:
        """Take the named arms through a round, and return the worst point of each. The host never waits."""
        # Taking each batch through all of its steps keeps its state in the processor's cache.
        stride = partial(self._stride, objective, plan, rounds_kinks)
        parts = objective.batcher.map(lambda rows: stride((owners[rows], lanes[rows])), len(owners))
        self.points[owners, lanes] = torch.cat([part.points for part in parts])
        self.momentum[owners, lanes] = torch.cat([part.momentum for part in parts])
        return Worst.of_parts([part.worst for part in parts])

    def _stride(self, objective: Objective, plan: Round, rounds_kinks: bool, arms: tuple[Tensor, Tensor]) -> Stride:
        threat, points, momentum, pace = self.threat, self.points[arms], self.momentum[arms], per_image(self.pace[arms])
        targets = torch.full_like(arms[0], OWN_SCORE) if plan.on_own_score else self.targets[arms]
        project, worst = threat.projection(self.images[arms[0]]), Worst.before_search(points)
        effort, rounding = momentum.abs(), SoftBackward(0)
        for step in range(plan.steps):
            size, softness, reach, decay = plan.at(step)
            if self.is_primed and not step:
                gradient, decay = momentum.clone(), 0
            else:
                rounding = SoftBackward(softness, reach, rounding.samples, plan.guess)
                sloped = replace(objective, backward_rule=rounding) if rounds_kinks else objective
                _, score, gradient = sloped.slope(points, targets)
                worst.consider(points, score)
            magnitude = gradient.abs()
            scale = magnitude.mean(PIXELS, keepdim=True).clamp_min_(torch.finfo(gradient.dtype).tiny)
            momentum = gradient.div_(scale).add_(momentum, alpha=decay)
            effort = magnitude.div_(scale).add_(effort, alpha=decay)
            direction = threat.steady_direction(momentum, effort, points)
            points = project(points.addcmul(direction, pace, value=size * threat.eps))
        worst.consider(points, objective.rough_score(points))
        return Stride(points, momentum, worst)
