"""The arms that a race starts with, and their first gradients."""

import math
from contextlib import suppress
from dataclasses import replace

import torch
from torch import Tensor

from oodarena.attacks.losses import OWN_SCORE
from oodarena.attacks.objective import Objective
from oodarena.attacks.race import DEFAULT_BUDGET
from oodarena.attacks.race.arms import Arms
from oodarena.attacks.race.rounds import HEATS
from oodarena.attacks.race.soft_backward import SoftBackward
from oodarena.attacks.search import Search

WIDTH, MOST_WIDENING = 11, 4
CAREFUL, CAREFUL_PACE = -1, 0.05
"""The careful arm's lane, and the size of its steps beside the others'."""


def opening_arms(search: Search, objective: Objective, rounds_kinks: bool) -> Arms:
    """From the clean image: the own score, and each class after the top one. From a random point: the top class, and
    where classes run out, all of these again. Then any given start. Last the careful arm, which shares a gradient.
    """
    images, threat, budget = search.images, search.threat, search.budget
    width = min(round(WIDTH * min(max(budget / DEFAULT_BUDGET, 1) ** 0.5, MOST_WIDENING)), math.ceil(budget / 3))
    classes = replace(objective, reduced=False).targets(images, width - 1)
    own = torch.full_like(classes[:, :1], OWN_SCORE)
    near = torch.cat([own, classes[:, 1:]], 1)
    far = torch.cat([classes[:, :1], near], 1).repeat(1, width)[:, : width - near.shape[1]]
    noise = threat.noise_for(images, search.seeds, far.shape[1])
    # A corner of the ball wakes more dead pixels than a point inside it.
    starts = threat.random_start(images.repeat_interleave(far.shape[1], 0), threat.direction(noise))
    starts = starts.unflatten(0, far.shape)
    if search.start is not None:
        far, starts = torch.cat([far, own], 1), torch.cat([starts, search.start[:, None]], 1)

    if rounds_kinks:
        _, softness, reach, _ = HEATS[0].at(0)
        objective = replace(objective, backward_rule=SoftBackward(softness, reach, guess=HEATS[0].guess))
    shared = _gradients(objective, images, near)
    apart = objective.slope(starts.flatten(0, 1), far.flatten()).gradient.view_as(starts)
    points = torch.cat([images[:, None].expand_as(shared), starts, images[:, None]], 1)
    pace = torch.ones(points.shape[:2], dtype=images.dtype, device=images.device)
    pace[:, CAREFUL] = CAREFUL_PACE
    gradients = torch.cat([shared, apart, shared[:, :1]], 1)
    return Arms(images, threat, points, torch.cat([near, far, own], 1), pace, gradients, is_primed=True)


def _gradients(objective: Objective, images: Tensor, targets: Tensor) -> Tensor:
    # Some graphs, such as compiled ones, can be walked only once.
    with suppress(RuntimeError):
        return objective.gradients(images, targets)
    return torch.stack([objective.slope(images, column).gradient for column in targets.T], 1)
