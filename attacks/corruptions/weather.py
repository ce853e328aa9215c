"""Layers of fog, frost, snow and spatter over an image."""

import torch
from torch import Tensor

from oodarena.attacks.corruptions.blur import smoothed, streaked, zoomed
from oodarena.attacks.corruptions.chance import Chance
from oodarena.attacks.threats import PIXELS

LUMA = (0.299, 0.587, 0.114)
ICE, WATER, MUD = (0.85, 0.93, 1.0), (175 / 255, 238 / 255, 238 / 255), (63 / 255, 42 / 255, 20 / 255)
MUD_COVER = 0.8
CRYSTAL_DIRECTIONS = 3


def _grey(images: Tensor) -> Tensor:
    return images if images.shape[1] == 1 else (images * images.new_tensor(LUMA).view(3, 1, 1)).sum(1, keepdim=True)


def _paint(colour: tuple[float, ...], images: Tensor) -> Tensor:
    paint = images.new_tensor(colour).view(1, 3, 1, 1)
    return paint if images.shape[1] == 3 else _grey(paint)


def _stretched(layer: Tensor) -> Tensor:
    layer = layer - layer.amin(PIXELS, keepdim=True)
    return layer / layer.amax(PIXELS, keepdim=True).clamp_min(1e-12)


def plasma(images: Tensor, chance: Chance, decay: float) -> Tensor:
    """A diamond-square fractal in [0, 1] that wraps around. Its roughness falls by `decay` squared at each halving."""
    field, roughness = images.new_zeros(len(images), 1, 1, 1), 1.0
    while (side := field.shape[2]) < max(images.shape[2:]):
        noise = chance.uniform((3, 1, side, side), -roughness, roughness)
        across, down = field + field.roll(-1, 3), field + field.roll(-1, 2)
        centres = (across + across.roll(-1, 2)) / 4 + noise[:, 0]
        finer = field.new_empty(len(field), 1, 2 * side, 2 * side)
        finer[..., ::2, ::2], finer[..., 1::2, 1::2] = field, centres
        finer[..., ::2, 1::2] = (across + centres + centres.roll(1, 2)) / 4 + noise[:, 1]
        finer[..., 1::2, ::2] = (down + centres + centres.roll(1, 3)) / 4 + noise[:, 2]
        field, roughness = finer, roughness / decay**2
    return _stretched(field)[..., : images.shape[2], : images.shape[3]]


def fog(images: Tensor, chance: Chance, weight: float, decay: float) -> Tensor:
    peak = images.amax(PIXELS, keepdim=True)
    return (images + weight * plasma(images, chance, decay)) * peak / (peak + weight)


def frost(images: Tensor, chance: Chance, kept: float, weight: float) -> Tensor:
    """The texture is a haze with needles of ice in a few directions, where the original has photographs."""
    seeds = ((chance.uniform((1, *images.shape[2:])) < 0.04).to(images) for _ in range(CRYSTAL_DIRECTIONS))
    needles = torch.stack([streaked(each, chance.uniform((), 0, 360), 3, 4) for each in seeds]).sum(0)
    texture = (0.3 + 0.4 * plasma(images, chance, 1.5) + 1.5 * needles).clamp(max=1)
    return kept * images + weight * texture * _paint(ICE, images)


def snow(images: Tensor, chance: Chance, *constants: float) -> Tensor:
    mean, sigma, zoom, cut, blur_radius, blur_sigma, kept = constants
    flakes = zoomed(mean + sigma * chance.normal((1, *images.shape[2:])), zoom)
    flakes = streaked((flakes * (flakes >= cut)).clamp(max=1), chance.uniform((), -135, -45), blur_radius, blur_sigma)
    whitened = torch.maximum(images, 1.5 * _grey(images) + 0.5)
    return kept * images + (1 - kept) * whitened + flakes + flakes.flip(2, 3)


def spatter(images: Tensor, chance: Chance, *constants: float) -> Tensor:
    """The last constants are water's strength or mud's blur, and which of the two it is."""
    mean, sigma, blur, cut, amount, is_mud = constants
    drops = smoothed(mean + sigma * chance.normal((1, *images.shape[2:])), blur)
    drops = drops * (drops >= cut)
    if is_mud:
        cover = smoothed((drops > 0).to(images), amount)
        return images.lerp(_paint(MUD, images), cover * (cover >= MUD_COVER))
    return images + amount * _stretched(drops * smoothed(drops, 1)) * _paint(WATER, images)
