"""Treats a tensor as a rescaled copy of an earlier one, whatever lies between (BPDA, Athalye et al. 2018)."""

import torch
from torch import Tensor

LEAST_CORRELATION = 0.3


def gain_over(original: Tensor, copy: Tensor) -> Tensor | None:
    """The slope of `copy` on `original` for each image, and each channel of a map. None if they are not alike."""
    within = (2, 3) if copy.ndim == 4 else tuple(range(1, copy.ndim))
    before, after = (each.float() - each.float().mean(within, keepdim=True) for each in (original, copy))
    shared, variance = (before * after).mean(within, keepdim=True), before.square().mean(within, keepdim=True)
    correlation = shared / (variance * after.square().mean(within, keepdim=True)).sqrt()
    if not correlation.abs().nanmean() > LEAST_CORRELATION:
        return None
    # A blank channel has no slope, and takes the identity's.
    return torch.where(variance > 1e-10, shared / variance, 1).nan_to_num(1)


def joined_to(source: Tensor, value: Tensor, slope: Tensor) -> Tensor:
    """`value`, with the gradient of `slope` times `source`."""
    return value.detach() + (slope * (source - source.detach())).to(value.dtype)
