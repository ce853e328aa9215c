"""Blurs. Beyond its edge an image repeats its outermost pixels."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from oodarena.attacks.corruptions.chance import Chance

ZOOM_STEP = 0.01


def _filtered(images: Tensor, kernel: Tensor) -> Tensor:
    down, across = (side // 2 for side in kernel.shape)
    padded = F.pad(images, (across, across, down, down), "replicate")
    return F.conv2d(padded, kernel.to(images).expand(images.shape[1], 1, -1, -1), groups=images.shape[1])


def _bell(offsets: Tensor, sigma: float) -> Tensor:
    return (-(offsets / sigma).square() / 2).softmax(0)


def smoothed(images: Tensor, sigma: float, radius: int | None = None) -> Tensor:
    radius = int(4 * sigma + 0.5) if radius is None else radius
    if not radius:
        return images
    weights = _bell(torch.arange(-radius, radius + 1.0), sigma)
    return _filtered(_filtered(images, weights[None]), weights[:, None])


def streaked(images: Tensor, degrees: Tensor, radius: float, sigma: float) -> Tensor:
    """The mean along a line that leaves each pixel to one side, at each image's angle."""
    count, channels, height, width = images.shape
    rows, columns = (torch.arange(side, device=images.device) for side in (height, width))
    angles, total = degrees.deg2rad().view(count, 1), torch.zeros_like(images)
    for distance, weight in enumerate(_bell(torch.arange(2 * radius + 1.0), sigma).tolist()):
        down = (rows + (distance * angles.sin()).round().long()).clamp(0, height - 1)
        across = (columns + (distance * angles.cos()).round().long()).clamp(0, width - 1)
        places = (down[:, :, None] * width + across[:, None, :]).view(count, 1, -1).expand(-1, channels, -1)
        total += weight * images.flatten(2).gather(2, places).view_as(images)
    return total


def zoomed(images: Tensor, factor: float) -> Tensor:
    """About the centre, at the same size."""
    shrink = (torch.eye(2, 3) / factor).to(images).expand(len(images), -1, -1)
    grid = F.affine_grid(shrink, list(images.shape), align_corners=False)
    return F.grid_sample(images, grid, padding_mode="reflection", align_corners=False)


def gaussian(images: Tensor, chance: Chance, sigma: float) -> Tensor:
    return smoothed(images, sigma)


def defocus(images: Tensor, chance: Chance, radius: float, sigma: float) -> Tensor:
    offsets = torch.arange(-math.floor(radius), math.floor(radius) + 1.0)
    disc = (offsets[:, None].square() + offsets.square() <= radius**2).float()
    return smoothed(_filtered(images, disc / disc.sum()), sigma, 1)


def glass(images: Tensor, chance: Chance, sigma: float, rounds: float) -> Tensor:
    """In each round, every pair of neighbours swaps with a chance of a half. Pairs that share no pixel go at once."""
    images = smoothed(images, sigma).clone()
    for _ in range(int(rounds)):
        for view in (images, images.transpose(2, 3)):
            for start in (0, 1):
                first, second = view[..., start:-1:2], view[..., start + 1 :: 2]
                swaps = chance.uniform((1, *first.shape[2:])) < 0.5
                first[:], second[:] = torch.where(swaps, second, first), torch.where(swaps, first, second)
    return smoothed(images, sigma)


def motion(images: Tensor, chance: Chance, radius: float, sigma: float) -> Tensor:
    return streaked(images, chance.uniform((), -45, 45), radius, sigma)


def zoom(images: Tensor, chance: Chance, most: float) -> Tensor:
    steps = round((most - 1) / ZOOM_STEP) + 1
    return sum((zoomed(images, 1 + step * ZOOM_STEP) for step in range(steps)), images) / (steps + 1)
