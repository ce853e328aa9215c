"""What a method is, and the terms that several methods share."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from oodarena.attacks.losses import Output
from oodarena.detectors.methods.step import Step


@dataclass(frozen=True)
class Method:
    loss: Callable[[Step], Tensor]
    score: str = "msp"
    reject_classes: int = 0
    """V, unless the recipe sets another."""
    reject_classes_vary: bool = False
    uses_outliers: bool = True
    mines_outliers: bool = False
    needs_id_only_stage: bool = False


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
