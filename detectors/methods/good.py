"""GOOD (Bitterwolf et al. 2020): CE(x, y) + κ log(1 + S²/2), where S bounds the largest difference of o's logits.

The easiest share q of the outliers takes S over the whole ball, and the rest take it at the clean image.
"""

from typing import cast

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from oodarena.detectors.bounds.layers import logit_differences
from oodarena.detectors.expect import expect
from oodarena.detectors.methods.bounded import Convolutions, bounds_after, faded, hidden_layers
from oodarena.detectors.methods.method import Architecture, Method
from oodarena.detectors.methods.step import Step


def loss(step: Step, kappa: float = 1.0, quantile: float = 1.0, fade: float = 0.0) -> Tensor:
    expect(kappa >= 0 and 0 <= quantile <= 1, "good takes a kappa of 0 or more, and a quantile from 0 to 1")
    *hidden, head = _layers(step.model.network)
    expect(isinstance(head, nn.Linear), "good needs a network that ends in an nn.Linear")
    o = faded(step.outliers, fade, step.generator)
    bounds, order = logit_differences(bounds_after(hidden, step, o), cast(nn.Linear, head)).amax((1, 2)).sort()
    easy = round(quantile * len(o))
    z_x, z_hard = step.forward(step.images, o[order[easy:]])
    spread = torch.cat([bounds[:easy], z_hard.amax(1) - z_hard.amin(1)])
    return cross_entropy(z_x, step.labels) + step.ramp * kappa * (spread.square() / 2).log1p().mean()


def _layers(network: nn.Module) -> list[nn.Module]:
    expect(
        type(network).forward is nn.Sequential.forward,
        f"good trains {', '.join(ARCHITECTURES)}, or an nn.Sequential of convolutions, dense layers and ReLUs",
    )
    return list(network.children())


def _network(convolutions: Convolutions, dense: list[int]) -> Architecture:
    return lambda shape, outputs: nn.Sequential(
        *hidden_layers(shape, convolutions, dense), nn.Linear(dense[-1], outputs)
    )


ARCHITECTURES = {
    "good-2": _network([(16, 4, 2), (32, 4, 2)], [128]),
    "good-3": _network([(32, 4, 2), (48, 4, 2), (64, 4, 2)], [128]),
    "good-xl": _network([(128, 3, 1), (128, 3, 1), (256, 3, 2), (256, 3, 1), (256, 3, 1)], [512, 512]),
}
EVERY_PRESET = {"normalize": "0.5:0.25", "outlier_ratio": 1, "precision": "float32"}
METHOD = Method(
    loss,
    architectures=ARCHITECTURES,
    presets={
        "small": EVERY_PRESET
        | {"arch": "good-3", "optimizer": "muon-dense", "epochs": 10, "ramp": 4, "id_only_epochs": 0, "fade": 0.3},
        "small/cifar10-lite": {"eps": 0.01, "outlier_ratio": 0.5, "epochs": 8, "ramp": 4},
        "small/fashion": {"arch": "good-2", "epochs": 25, "ramp": 10, "kappa": 0.3},
        "paper": EVERY_PRESET
        | {
            "arch": "good-xl",
            "optimizer": "adam",
            "learning_rate": 1e-4,
            "id_only_learning_rate": 1e-3,
            "id_only_epochs": 100,
            "epochs": 900,
            "ramp": 300,
            "milestones": (450, 750, 850),
        },
    },
)
