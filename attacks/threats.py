"""Threat models: where an attacker may move an image, and in which direction is steepest."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import ClassVar

import torch
from torch import Tensor

from oodarena.attacks.registry import NORMS

PIXELS = (1, 2, 3)
Projection = Callable[[Tensor], Tensor]


def per_image(values: Tensor) -> Tensor:
    """Shape one value for each image so that it broadcasts over the pixels."""
    return values.view(-1, 1, 1, 1)


def unit_peak(vectors: Tensor) -> Tensor:
    """Scale each image's vector to a largest entry of 1, so that squaring it neither underflows nor overflows."""
    return vectors / vectors.abs().amax(PIXELS, keepdim=True).clamp_min(torch.finfo(vectors.dtype).tiny)


@dataclass(frozen=True)
class Threat(ABC):
    """A ball of radius `eps` around each image, cut to the box [0, 1]."""

    eps: float
    norm: ClassVar[str]
    is_on_grid: ClassVar[bool] = False

    @abstractmethod
    def length(self, vectors: Tensor) -> Tensor:
        """The norm of each image's vector."""

    @abstractmethod
    def direction(self, gradient: Tensor) -> Tensor:
        """The step of length 1 that raises a linear function the most."""

    @abstractmethod
    def steady_direction(self, momentum: Tensor, effort: Tensor, points: Tensor) -> Tensor:
        """The direction of a sum of gradients, shortened where they disagree. `effort` sums their magnitudes."""

    @abstractmethod
    def projection(self, centres: Tensor) -> Projection:
        """The function that pulls points onto the ball and then into the box."""

    @abstractmethod
    def noise(self, shape: Sequence[int], generator: torch.Generator) -> Tensor:
        """Random directions."""

    def normalised(self, vectors: Tensor) -> Tensor:
        return vectors / per_image(self.length(vectors) + 1e-12)

    def admits(self, centres: Tensor, points: Tensor) -> Tensor:
        """Whether each point is in the box and, up to float32 rounding, in the ball."""
        in_box = ((points >= 0) & (points <= 1)).flatten(1).all(1)
        return in_box & (self.length(points - centres) <= self.eps * (1 + 1e-5) + 1e-6)

    def seen(self, points: Tensor) -> Tensor:
        """What the detector is given during a search."""
        return points

    def settled(self, centres: Tensor, points: Tensor) -> Tensor:
        """The images that admitted points stand for."""
        return points

    def is_settled(self, images: Tensor) -> Tensor:
        """Whether each image is as the detector sees it."""
        return (self.seen(images) - images).abs().amax(PIXELS) < 1e-6

    def noise_for(self, images: Tensor, seeds: Sequence[int], draws: int = 1) -> Tensor:
        """`draws` rows of noise for each image, from that image's seed alone and the same on every device."""
        rows = [self.noise((draws, *images.shape[1:]), torch.Generator().manual_seed(seed)) for seed in seeds]
        return torch.cat(rows).to(images.device)

    def random_start(self, images: Tensor, noise: Tensor) -> Tensor:
        """A point on the ball's surface, as in Auto-PGD. Under L∞ this is all but uniform in the cube."""
        return self.projection(images)(images + self.eps * self.normalised(noise))


class Linf(Threat):
    norm = "linf"

    def length(self, vectors: Tensor) -> Tensor:
        return vectors.abs().amax(PIXELS)

    def direction(self, gradient: Tensor) -> Tensor:
        return gradient.sign()

    def steady_direction(self, momentum: Tensor, effort: Tensor, points: Tensor) -> Tensor:
        return momentum / (effort + 1e-12)

    def projection(self, centres: Tensor) -> Projection:
        low, high = (centres - self.eps).clamp_(min=0), (centres + self.eps).clamp_(max=1)
        return lambda points: points.clamp(low, high)

    def noise(self, shape: Sequence[int], generator: torch.Generator) -> Tensor:
        return torch.empty(tuple(shape), device=generator.device).uniform_(-1, 1, generator=generator)


class L2(Threat):
    norm = "l2"

    def length(self, vectors: Tensor) -> Tensor:
        return vectors.square().sum(PIXELS).sqrt()

    def direction(self, gradient: Tensor) -> Tensor:
        return self.normalised(unit_peak(gradient))

    def steady_direction(self, momentum: Tensor, effort: Tensor, points: Tensor) -> Tensor:
        # A pixel that pushes against the box would use up length that the others could have.
        free = momentum * torch.where(momentum > 0, points < 1, points > 0)
        return self.direction(free) * per_image(self.length(momentum) / (self.length(effort) + 1e-12))

    def projection(self, centres: Tensor) -> Projection:
        def project(points: Tensor) -> Tensor:
            offsets = points - centres
            shrink = (self.eps / (self.length(offsets) + 1e-12)).clamp_(max=1)
            return centres.addcmul(offsets, per_image(shrink)).clamp_(0, 1)

        return project

    def noise(self, shape: Sequence[int], generator: torch.Generator) -> Tensor:
        return torch.empty(tuple(shape), device=generator.device).normal_(generator=generator)


def ball(norm: str, eps: float, on_grid: bool = False) -> Threat:
    threat: Threat = resolve_name(f"oodarena.attacks.{NORMS[norm].on_grid if on_grid else NORMS[norm].threat}")(eps)
    return threat
