"""A pointwise function's slope over the distance that an attack moves, where its tangent says otherwise."""

from collections.abc import Callable

import torch
from torch import Tensor

WIDTH = 0.2
"""How far a secant reaches to each side, as a share of the size of the function's inputs."""
WIDENINGS = (8, 64)
"""Tried where the function is flat."""
MOST_WIGGLE = 1.0


def honest_slope(function: Callable[[Tensor], Tensor], inputs: Tensor, images: int) -> Tensor | None:
    """The secant for the images on which `function` is irregular, and the tangent for the rest. None if none is.

    From left to right, the slopes of a convex or concave function only rise or only fall, as ReLU's do. Steps, ripples
    and jumps make them go up and down.
    """
    rows = images if inputs.ndim and len(inputs) % images == 0 else 1

    def total(values: Tensor) -> Tensor:
        return values.reshape(rows, -1).sum(1, keepdim=True).expand(-1, values.numel() // rows).reshape(values.shape)

    def secants(width: Tensor) -> Tensor:
        ends = [middle if not shift else function(inputs + shift * width) for shift in (-1, -0.5, 0, 0.5, 1)]
        return torch.stack(ends).to(inputs.dtype).diff(dim=0) / (width / 2)

    middle, tangent = _with_tangent(function, inputs)
    size = (total(inputs.square()) * rows / inputs.numel()).sqrt()
    width = WIDTH * torch.where(size > 0, size, 1)
    slopes = secants(width)
    for factor in WIDENINGS:
        if (is_flat := total(slopes.abs().sum(0)) == 0).any():
            slopes = torch.where(is_flat, secants(factor * width), slopes)

    in_order = torch.cat([slopes[:2], tangent[None], slopes[2:]])
    wiggle = in_order.diff(dim=0).abs().sum(0) - (slopes[-1] - slopes[0]).abs()
    # A secant that leaves the function's domain makes this comparison false.
    irregular = (total(wiggle) > MOST_WIGGLE * total(slopes.abs().mean(0))) | ~tangent.isfinite()
    return torch.where(irregular, slopes.mean(0).nan_to_num(0, 0, 0), tangent) if irregular.any() else None


def trend(function: Callable[[Tensor], Tensor], inputs: Tensor) -> Tensor:
    """1 where `function` rises on the whole and -1 where it falls. The widest secant that is not flat decides."""
    signs = torch.zeros_like(inputs)
    for width in (WIDTH * inputs.abs(), *(factor * WIDTH * (inputs.abs() + 1) for factor in WIDENINGS)):
        rise = (function(inputs + width).to(inputs) - function(inputs - width).to(inputs)).nan_to_num(0)
        signs = torch.where(rise == 0, signs, rise.sign())
    return signs


@torch.enable_grad()
def _with_tangent(function: Callable[[Tensor], Tensor], inputs: Tensor) -> tuple[Tensor, Tensor]:
    points = inputs.detach().requires_grad_()
    values = function(points)
    if not values.requires_grad:
        return values, torch.zeros_like(points)
    return values.detach(), torch.autograd.grad(values.sum(), points, materialize_grads=True)[0]
