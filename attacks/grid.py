"""Threats whose images are 8-bit, as in a file.

A search's points stay continuous, so that small steps add up, but the detector only ever sees them rounded.
"""

import math

import torch
from torch import Tensor

from oodarena.attacks.threats import L2, Linf, Projection, Threat, per_image

LEVELS = 255
BISECTIONS = 10


def rounded(points: Tensor) -> Tensor:
    return (points * LEVELS).round() / LEVELS


class OnGrid(Threat):
    """Its projection gives points that are still in the ball once rounded."""

    is_on_grid = True

    def seen(self, points: Tensor) -> Tensor:
        return rounded(points.detach()) + (points - points.detach())

    def settled(self, centres: Tensor, points: Tensor) -> Tensor:
        return rounded(self.projection(centres)(points))


class LinfOnGrid(OnGrid, Linf):
    def projection(self, centres: Tensor) -> Projection:
        return Linf(math.floor(self.eps * LEVELS + 1e-6) / LEVELS).projection(centres)


class L2OnGrid(OnGrid, L2):
    def projection(self, centres: Tensor) -> Projection:
        onto_ball = L2(self.eps).projection(centres)

        def project(points: Tensor) -> Tensor:
            offsets = onto_ball(points) - centres

            def fits(scale: Tensor) -> Tensor:
                return self.length(rounded(centres + offsets * per_image(scale)) - centres) <= self.eps * (1 + 1e-6)

            whole = offsets.new_ones(len(offsets))
            scale = fits(whole).to(whole)
            for step in range(1, BISECTIONS + 1):
                longer = (scale + 0.5**step).clamp_(max=1)
                scale = torch.where(fits(longer), longer, scale)
            return (centres + offsets * per_image(scale)).clamp_(0, 1)

        return project
