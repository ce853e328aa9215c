"""What a method is, and the terms that several methods share."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from oodarena.attacks.losses import Output

Architecture = Callable[[Sequence[int], int], nn.Module]
"""From an image's shape and a number of outputs to an untrained network."""


@dataclass(frozen=True)
class Method:
    """The keyword parameters of `loss` and `join` are the method's own settings."""

    loss: Callable[..., Tensor]
    """From a `Step` to the number to minimise."""
    score: str = "msp"
    reject_classes: int = 0
    """V, unless the recipe sets another."""
    reject_classes_vary: bool = False
    uses_outliers: bool = True
    mines_outliers: bool = False
    needs_id_only_stage: bool = False
    id_only_loss: Callable[..., Tensor] | None = None
    """For the first stage, in place of the plain cross-entropy. It may attack the ID images."""
    architectures: Mapping[str, Architecture] = field(default_factory=dict)
    """Further names for a recipe's `arch`."""
    optimizer: Callable[[nn.Module, float], torch.optim.Optimizer] | None = None
    """From the network and the recipe's rate. The schedule scales the rate of each group of parameters."""
    stages: Mapping[str, "Method"] = field(default_factory=dict)
    """Networks that are trained first, each by a method of its own, and are then frozen."""
    join: Callable[..., nn.Module] | None = None
    """From the recipe's network to the detector. It can ask for each stage's network, `shape` and `classes` by name."""
    can_wrap: bool = False
    """`join` also takes a trained classifier, which stays as it is. The stages learn, or without any, `loss`."""
    presets: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """Changes to the recipe and the settings, under a preset's name or under `PRESET/SUITE`."""


def uniform_loss(logits: Tensor) -> Tensor:
    """U: the cross-entropy to the uniform distribution."""
    return (logits.logsumexp(1) - logits.mean(1)).mean()


def label_loss(output: Output, labels: Tensor) -> Tensor:
    """Each image's cross-entropy, for an attack to ascend."""
    assert output.logits is not None
    return F.cross_entropy(output.logits, labels, reduction="none")


def pseudo_labels(logits: Tensor, classes: int, generator: torch.Generator) -> Tensor:
    """DiTing's eq. 6: the top output if that is a reject class, and otherwise a random reject class."""
    top = logits.argmax(1)
    drawn = torch.randint(classes, logits.shape[1], top.shape, generator=generator, device=top.device)
    return torch.where(top >= classes, top, drawn)
