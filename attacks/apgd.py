"""Auto-PGD (Croce and Hein 2020), step for step as AutoAttack runs it, with all state kept per image."""

import torch
from torch import Tensor

from oodarena.attacks.objective import Objective, Worst
from oodarena.attacks.threats import Threat, per_image

NEW_STEP_WEIGHT = 0.75
RISING_SHARE = 0.75


def checkpoints(steps: int) -> dict[int, int]:
    """The steps after which the step size is reviewed, each with the length of its window."""
    window, shrink, shortest = (max(int(share * steps), 1) for share in (0.22, 0.03, 0.06))
    windows, step = {}, window
    while step <= steps:
        windows[step] = window
        window = max(window - shrink, shortest)
        step += window
    return windows


def apgd(objective: Objective, threat: Threat, images: Tensor, targets: Tensor, start: Tensor, steps: int) -> Worst:
    project, windows = threat.projection(images), checkpoints(steps)
    point = previous = best_point = start
    best_loss, score, gradient = objective.slope(point, targets)
    best_gradient, reviewed_loss = gradient, best_loss
    worst = Worst.before_search(start)
    worst.consider(point, score)

    step_size = torch.full_like(best_loss, 2 * threat.eps, dtype=images.dtype)
    last_loss = torch.zeros_like(best_loss)  # AutoAttack compares the first step with zero, not with the start.
    rises = torch.zeros_like(best_loss)
    halved = torch.ones_like(best_loss, dtype=torch.bool)

    for step in range(1, steps + 1):
        ahead = project(point.addcmul(threat.direction(gradient), per_image(step_size)))
        if step > 1:
            ahead = project(point.lerp(ahead, NEW_STEP_WEIGHT).add_(point - previous, alpha=1 - NEW_STEP_WEIGHT))
        previous, point = point, ahead

        loss, score, gradient = objective.slope(point, targets)
        worst.consider(point, score)
        rises += loss > last_loss
        last_loss = loss
        improved = loss > best_loss
        best_loss = torch.where(improved, loss, best_loss)
        best_point = torch.where(per_image(improved), point, best_point)
        best_gradient = torch.where(per_image(improved), gradient, best_gradient)

        if step in windows:
            halved = (rises <= RISING_SHARE * windows[step]) | (~halved & (reviewed_loss >= best_loss))
            step_size = torch.where(halved, step_size / 2, step_size)
            point = torch.where(per_image(halved), best_point, point)
            gradient = torch.where(per_image(halved), best_gradient, gradient)
            reviewed_loss, rises = best_loss, torch.zeros_like(rises)
    return worst
