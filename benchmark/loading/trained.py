"""What the weights from `bench train` and the names of methods mean to a run."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from oodarena.base.errors import require
from oodarena.detectors.methods import METHODS, load_method
from oodarena.detectors.methods.method import Method
from oodarena.loading.assembly import assembled
from oodarena.loading.checkpoints import load_into
from oodarena.loading.methods import find_method, reporting, require_built_in_score
from oodarena.loading.weights import Card


@dataclass(frozen=True)
class Reading:
    """How a method's outputs are read."""

    score: str = "msp"
    reject_classes: int = 0
    reject_classes_vary: bool = False


def reading_of(method: str | None, card: Card | None) -> Reading:
    if card:
        require_built_in_score(card.score, card.method)
        return Reading(card.score, card.recipe["reject_classes"])
    if method is None:
        return Reading()
    found = load_method(method)
    return Reading(found.score, found.reject_classes, found.reject_classes_vary)


def trained_network(
    card: Card,
    tensors: dict[str, Tensor],
    path: Path,
    shape: Sequence[int],
    arch: Any,
    detector: Any = None,
    model: nn.Module | None = None,
) -> nn.Module:
    """The network that a card describes, without its normalisation.

    `arch`, `detector` and `model` are what the user named. No other code of theirs runs, whatever the card says.
    """
    require(card.shape == list(shape), f"{path.name} takes images of {card.shape}, and these are {list(shape)}")
    has_network = arch is not None or model is not None
    named = {"--detector": detector is not None, "--arch": has_network, "--model": has_network}
    missing = [f"{option} {code}" for option, code in card.needs.items() if not named.get(option)]
    require(
        not missing,
        f"{path} was trained with code that loading never runs unasked. If you trust it, add {' '.join(missing)}",
    )
    with reporting(card):
        network = assembled(_method_of(card, path, detector), card, arch, model)
    load_into(network, tensors, f"{path} does not fit {'the model' if model else card.recipe['arch']}")
    return network


def _method_of(card: Card, path: Path, detector: Any) -> Method:
    if detector is None:
        # A loss leaves no trace in the network, so any method without networks of its own builds the same one.
        method = load_method(card.method if card.method in METHODS else "plain")
    else:
        found = find_method(detector)
        require(found.name == card.method, f"{path} holds {card.method}, not {found.name}; drop --detector")
        for name, value in found.settings.items():
            trained = card.job.get(f"setting {name}", card.job.get(name))
            require(value == trained, f"{path} was trained with {name} {trained}, not {value}")
        method = found.method
    require(
        not method.join or method.stages.keys() == card.stages.keys(),
        f"{path} was trained with the stages {list(card.stages)}, and {card.method} now has {list(method.stages)}",
    )
    return method
