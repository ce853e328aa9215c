"""A network as scores see it: logits, features and the last linear layer."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from oodarena.detectors.expect import expect

Network = Callable[[Tensor, bool], tuple[Tensor | None, Tensor | None]]
"""From images, and whether features are wanted, to logits and features. A backbone has no logits."""


class TrainingFeatures(NamedTuple):
    features: Tensor
    labels: Tensor
    """Negative where an image has none."""


@dataclass
class Pass:
    """One batch of images, as the network saw it."""

    model: "Classifier"
    images: Tensor
    outputs: Tensor | None
    tapped: Tensor | None

    @property
    def logits(self) -> Tensor:
        """All K+V outputs."""
        if self.outputs is None:
            raise ValueError(
                "this score needs logits, and the model has no head: its output is taken for features. Choose a score "
                "that reads only features, such as --score knn with --id-train, or give --logits output if it is logits"
            )
        return self.outputs

    @property
    def features(self) -> Tensor:
        if self.tapped is None:
            self.model.reads_features = True
            self.outputs, self.tapped = self.model.network(self.images, True)
        assert self.tapped is not None
        return self.tapped


Scorer = Callable[[Pass], Tensor]


@dataclass
class Classifier:
    network: Network
    sample: Tensor
    """A few ID images, to check assumptions on."""
    classes: int = 0
    """K. Any further logits are reject classes."""
    head: nn.Linear | None = None
    std: Tensor | None = None
    """By which the network divides its input, if we normalise for it."""
    fit: Callable[[], TrainingFeatures] | None = None
    reads_features: bool = False
    """Set once a score has asked for features. Until then no layer is tapped."""

    def run(self, images: Tensor) -> Pass:
        return Pass(self, images, *self.network(images, self.reads_features))

    def logits(self, images: Tensor) -> Tensor:
        return Pass(self, images, *self.network(images, False)).logits

    @property
    def training(self) -> TrainingFeatures:
        if self.fit is None:
            raise ValueError("this score is fitted on ID training images, and the suite has none; give --id-train")
        self.reads_features = True
        return self.fit()

    @cached_property
    def last_layer(self) -> tuple[Tensor, Tensor]:
        """The weight and bias that turn features into the K real logits."""
        with torch.no_grad():
            seen = self.run(self.sample)
            logits, features = seen.logits, seen.features
        complaint = "this score changes the input of the last linear layer, so that layer must give the model's output"
        if self.head is None:
            raise ValueError(f"{complaint}; the model ends in no nn.Linear")
        weight = self.head.weight.detach().float()
        bias = weight.new_zeros(len(weight)) if self.head.bias is None else self.head.bias.detach().float()
        if len(weight) == 1:  # One logit for two classes.
            weight, bias = F.pad(weight, (0, 0, 1, 0)), F.pad(bias, (1, 0))
        fits = features.shape[1] == weight.shape[1] and logits.shape[1] == len(weight)
        slack = 1e-2 * float(logits.abs().max())
        expect(
            fits and torch.allclose(features @ weight.T + bias, logits.float(), atol=slack),
            f"{complaint} from --features",
        )
        return weight[: self.classes], bias[: self.classes]
