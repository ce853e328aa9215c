"""What the weights from `bench train` and the names of methods mean to a run."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from torch import Tensor, nn

from oodarena.detectors.methods import load_method
from oodarena.loading.checkpoints import network_from
from oodarena.loading.weights import Card


@dataclass(frozen=True)
class Reading:
    """How a method's outputs are read."""

    score: str = "msp"
    reject_classes: int = 0
    reject_classes_vary: bool = False


def reading_of(method: str | None, card: Card | None) -> Reading:
    if method is None:
        return Reading()
    found = load_method(method)
    return Reading(found.score, found.reject_classes, found.reject_classes_vary)


def trained_network(
    card: Card, tensors: dict[str, Tensor], path: Path, shape: Sequence[int], arch: str | None
) -> nn.Module:
    """The network that a card describes, without its normalisation. `arch` is what the user named, if anything."""
    return network_from(arch or card.recipe["arch"], shape, tensors, path)
