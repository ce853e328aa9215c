"""What the methods that train on interval bounds share: networks without BatchNorm, and faded outliers."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn

from oodarena.detectors.bounds.affine import Scale
from oodarena.detectors.bounds.box import Box
from oodarena.detectors.bounds.layers import interval_bounds
from oodarena.detectors.expect import expect
from oodarena.detectors.methods.step import Step

Convolutions = Sequence[tuple[int, int, int]]
"""Each one's width, kernel size and stride."""


def hidden_layers(shape: Sequence[int], convolutions: Convolutions, dense: Sequence[int]) -> list[nn.Module]:
    channels, height, width = shape
    layers: list[nn.Module] = []
    for filters, kernel, stride in convolutions:
        layers += [nn.Conv2d(channels, filters, kernel, stride, padding=1), nn.ReLU()]
        channels, (height, width) = filters, ((side + 2 - kernel) // stride + 1 for side in (height, width))
        expect(min(height, width) > 0, f"images of {shape[1]}×{shape[2]} are too small for this network")
    layers.append(nn.Flatten())
    for inputs, units in zip((channels * height * width, *dense), dense, strict=False):
        layers += [nn.Linear(inputs, units), nn.ReLU()]
    return layers


def bounds_after(layers: Iterable[nn.Module], step: Step, images: Tensor) -> Box:
    """Intervals on the output of the network's first `layers`, over the ball around each image."""
    model = step.model
    normalization = [Scale(1 / model.std, -model.mean / model.std)] if model.normalization else []
    return interval_bounds([*normalization, *layers], images, step.threat)


def faded(images: Tensor, share: float, generator: torch.Generator) -> Tensor:
    """That share of the images, blended with a random grey by a random amount.

    Faint images are the hardest to certify, and a set of outliers may have none.
    """
    expect(0 <= share <= 1, f"fade is a share, from 0 to 1, and not {share:g}")
    draw, amount, grey = torch.rand(3, len(images), 1, 1, 1, generator=generator, device=images.device)
    return images.lerp(grey, amount * (draw < share))
