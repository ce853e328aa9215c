"""A search without gradients that goes on from where others ended. Where they were sound, it finds next to nothing."""

import torch
from torch import Tensor

from oodarena.attacks.objective import Worst
from oodarena.attacks.search import Search

TRIES = 6
WIDEST, NARROWEST = 0.5, 0.06
"""A patch's side, as a share of the image's."""


def blind(search: Search, rounds: int) -> Worst:
    """Each round pushes a few square patches to the edge of the ball, one at a time, and keeps the best."""
    assert search.start is not None
    threat, objective = search.threat, search.objective
    generator = torch.Generator().manual_seed(search.common_seed)
    project = threat.projection(search.images.repeat_interleave(TRIES, 0))
    worst = Worst(search.start, objective.score(search.start))
    for _ in range(rounds):
        patches = torch.stack([_patch(search.images.shape[1:], generator) for _ in range(TRIES)])
        steps = threat.direction(patches.to(search.images)) * threat.eps * (2 if threat.norm == "linf" else 0.3)
        points = project((worst.images[:, None] + steps).flatten(0, 1))
        best = Worst(points, objective.score(points).nan_to_num(torch.inf)).over_arms(TRIES)
        worst.consider(best.images, best.score)
    return worst


def _patch(shape: torch.Size, generator: torch.Generator) -> Tensor:
    size, *places = torch.rand(3, generator=generator).tolist()
    sides = [max(round(length * WIDEST * (NARROWEST / WIDEST) ** size), 1) for length in shape[1:]]
    top, left = (int(at * (length - side + 1)) for at, length, side in zip(places, shape[1:], sides, strict=True))
    patch = torch.zeros(shape)
    patch[:, top : top + sides[0], left : left + sides[1]] = torch.randn(shape[0], 1, 1, generator=generator).sign()
    return patch
