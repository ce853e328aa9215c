"""Projected gradient ascent (Madry et al. 2018), for evaluation and for training."""

from torch import Tensor

from oodarena.attacks.objective import Objective, Worst
from oodarena.attacks.threats import Threat


def pgd(
    objective: Objective, threat: Threat, images: Tensor, targets: Tensor, start: Tensor, steps: int, step_size: float
) -> Worst:
    project = threat.projection(images)
    point, worst = start, Worst.before_search(start)
    for _ in range(steps):
        _, score, gradient = objective.slope(point, targets)
        worst.consider(point, score)
        point = project(point.add(threat.direction(gradient), alpha=step_size))
    worst.consider(point, objective.score(point, targets))
    return worst
