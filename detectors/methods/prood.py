"""ProoD (Meinke et al. 2022): p = s softmax(z) + (1 − s)/K, where s = sigmoid(g + Δ).

Only the small discriminator g needs a bound. It is trained first, and the classifier z then by OE through p.
"""

import math
from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from oodarena.detectors.bounds.vouching import vouched
from oodarena.detectors.methods import oe
from oodarena.detectors.methods.bounded import Convolutions, bounds_after, faded, hidden_layers
from oodarena.detectors.methods.method import Architecture, Method
from oodarena.detectors.methods.step import Step


class Discriminator(nn.Module):
    """Its last weights are −exp(v), so g is at most its bias, and falls far from the data."""

    def __init__(self, shape: Sequence[int], convolutions: Convolutions, units: int) -> None:
        super().__init__()
        self.hidden = nn.Sequential(*hidden_layers(shape, convolutions, [units]))
        self.v = nn.Parameter(torch.full((1, units), -math.log(units) / 2))
        # From a low bias, ID images would raise g by switching every unit off for good.
        self.bias = nn.Parameter(torch.full((1,), 8.0))

    def last(self, features: Tensor) -> Tensor:
        return F.linear(features, -self.v.exp(), self.bias)

    def forward(self, images: Tensor) -> Tensor:
        return self.last(self.hidden(images))


class ProoD(nn.Module):
    """Returns log p."""

    def __init__(self, classifier: nn.Module, discriminator: nn.Module, classes: int, shift: float = 3.0) -> None:
        super().__init__()
        self.discriminator, self.classifier = discriminator, classifier
        self.log_classes, self.shift = math.log(classes), shift

    def forward(self, images: Tensor) -> Tensor:
        odds = self.discriminator(images).float() + self.shift

        def log_p() -> Tensor:
            log_softmax = self.classifier(images).float().log_softmax(1)
            return torch.logaddexp(F.logsigmoid(odds) + log_softmax, self._log_uniform(odds))

        return vouched(log_p, odds, self._whatever_the_classifier_says)

    def _log_uniform(self, odds: Tensor) -> Tensor:
        return F.logsigmoid(-odds) - self.log_classes

    def _whatever_the_classifier_says(self, lower: Tensor, upper: Tensor) -> tuple[Tensor, Tensor]:
        """(1 − s̄)/K ≤ p ≤ s̄ + (1 − s̄)/K."""
        return self._log_uniform(upper), torch.logaddexp(F.logsigmoid(upper), self._log_uniform(upper))


def discriminator_loss(step: Step, fade: float = 0.0) -> Tensor:
    """The logistic loss, on clean ID images and on the upper bound of g around outliers."""
    network = cast(Discriminator, step.model.network)
    (g,) = step.forward(step.images)
    features = bounds_after(network.hidden, step, faded(step.outliers, fade, step.generator))
    return F.softplus(-g).mean() + step.ramp * F.softplus(network.last(features.lower)).mean()


def _discriminator(convolutions: Convolutions, units: int) -> Architecture:
    return lambda shape, outputs: Discriminator(shape, convolutions, units)


EVERY_PRESET = {"normalize": "0.5:0.25", "id_only_epochs": 0, "outlier_ratio": 1, "precision": "float32"}
DISCRIMINATOR = Method(
    discriminator_loss,
    architectures={
        "prood-2": _discriminator([(16, 4, 2), (32, 4, 2)], 64),
        "prood-3": _discriminator([(16, 4, 2), (32, 4, 2), (32, 4, 2)], 32),
        "prood-wide": _discriminator([(128, 3, 1), (256, 3, 2), (256, 4, 2)], 128),
    },
    presets={
        "small": EVERY_PRESET
        | {"arch": "prood-3", "optimizer": "muon-dense", "batch_size": 64, "epochs": 8, "ramp": 2, "fade": 0.3},
        "small/cifar10-lite": {"eps": 0.01, "fade": 0.5},
        "small/fashion": {"arch": "prood-2", "epochs": 30, "ramp": 6},
        "paper": EVERY_PRESET
        | {
            "arch": "prood-wide",
            "optimizer": "adam",
            "learning_rate": 1e-4,
            "epochs": 1000,
            "ramp": 300,
            "milestones": (500, 750, 850),
        },
    },
)
METHOD = Method(
    oe.loss, stages={"discriminator": DISCRIMINATOR}, join=ProoD, can_wrap=True, presets={"small": {"shift": -2.0}}
)
