"""Noise on each value."""

import torch
from torch import Tensor

from oodarena.attacks.corruptions.chance import Chance


def gaussian(images: Tensor, chance: Chance, sigma: float) -> Tensor:
    return images + sigma * chance.normal(images.shape[1:])


def shot(images: Tensor, chance: Chance, photons: float) -> Tensor:
    return chance.poisson(photons * images) / photons


def impulse(images: Tensor, chance: Chance, share: float) -> Tensor:
    drawn = chance.uniform(images.shape[1:])
    return torch.where(drawn < share, (drawn < share / 2).to(images), images)


def speckle(images: Tensor, chance: Chance, sigma: float) -> Tensor:
    return images * (1 + sigma * chance.normal(images.shape[1:]))
