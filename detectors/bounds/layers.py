"""Interval bounds through a plain list of layers, differentiable in their weights, for training."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from oodarena.attacks.threats import Threat
from oodarena.detectors.bounds.affine import Convolution, Dense, Scale, Weighted
from oodarena.detectors.bounds.box import Box


def interval_bounds(layers: Iterable[nn.Module | Weighted], images: Tensor, threat: Threat) -> Box:
    """Under L2, the first convolution or dense layer sees the ball itself, and not the cube around it."""
    box = Box.between((images - threat.eps).clamp(min=0), (images + threat.eps).clamp(max=1))
    ball = Box.around(images, torch.full_like(images[:1], threat.eps)) if threat.norm == "l2" else None
    for layer in map(_as_operation, layers):
        if isinstance(layer, Weighted):
            box = Box.around(layer.apply(box.centre), layer.spread(box.radius))
            if ball:
                ball = Box.around(layer.apply(ball.centre), layer.reach(ball.radius))
                box, ball = box.within(ball), ball if isinstance(layer, Scale) else None
        elif isinstance(layer, nn.ReLU):
            box, ball = box.through(torch.relu), None
        elif isinstance(layer, nn.Flatten | nn.PixelUnshuffle | nn.Identity):
            box, ball = box.through(layer), ball and Box.around(layer(ball.centre), layer(ball.radius))
        else:
            raise ValueError(f"cannot train with bounds through a {type(layer).__name__}")
    return box


def logit_differences(features: Box, head: nn.Linear) -> Tensor:
    """D[image, k, j], an upper bound on z_k - z_j, with the differences taken inside the last layer."""
    logits: Tensor = head(features.centre)
    rows = (head.weight[:, None] - head.weight).abs()
    return logits[:, :, None] - logits[:, None] + torch.einsum("nf,kjf->nkj", features.radius, rows)


def _as_operation(layer: nn.Module | Weighted) -> nn.Module | Weighted:
    if not isinstance(layer, nn.Linear | nn.Conv2d):
        return layer
    bias = layer.weight.new_zeros(len(layer.weight)) if layer.bias is None else layer.bias
    if isinstance(layer, nn.Linear):
        return Dense(layer.weight, bias)
    if isinstance(layer.padding, str) or layer.padding_mode != "zeros":
        raise ValueError("to train with bounds, a convolution must pad with a number of zeros")
    return Convolution(
        layer.weight, bias, stride=layer.stride, padding=layer.padding, dilation=layer.dilation, groups=layer.groups
    )
