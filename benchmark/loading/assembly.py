"""From a card to its untrained network, in the same way for training and for loading."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from oodarena.base.errors import refusing, require
from oodarena.base.hardware import seeded
from oodarena.detectors.methods.method import Method
from oodarena.detectors.networks.build import PixelInput
from oodarena.detectors.networks.names import Normalization, parse_normalization
from oodarena.loading.methods import bound, given
from oodarena.loading.networks import built_network
from oodarena.loading.outputs import OUTPUT, as_logits, tensors_in
from oodarena.loading.references import is_plug_in
from oodarena.loading.weights import Card

CPU = torch.device("cpu")


def assembled(method: Method, card: Card, arch: Any, network: nn.Module | None = None) -> nn.Module:
    """`arch` is what the user named, if anything. `network` stands in for the recipe's."""
    stages = {
        name: assembled(method.stages[name], stage, arch if "--arch" in stage.needs else None)
        for name, stage in (card.stages.items() if method.join else ())
    }
    return joined(method, card, own_network(method, card, arch) if network is None else network, stages)


def own_network(method: Method, card: Card, arch: Any) -> nn.Module:
    name, seed, outputs = card.recipe["arch"], card.recipe["seed"], card.classes + card.recipe["reject_classes"]
    if arch is None:
        require(not is_plug_in(name, "network"), f"these weights name the code {name}; to run it, give --arch {name}")
        arch = name
    if isinstance(arch, str) and arch in method.architectures:
        with seeded(seed, CPU):
            return method.architectures[arch](card.shape, outputs)
    return built_network(arch, card.shape, outputs, seed)


def joined(method: Method, card: Card, network: nn.Module, stages: Mapping[str, nn.Module]) -> nn.Module:
    if method.join is None:
        return network
    network = returning_logits(network) if card.has_own_layers else network
    adapted = {name: PixelInput(stage, _between(card, card.stages[name])) for name, stage in stages.items()}
    with seeded(card.recipe["seed"] + 1, CPU):
        return bound(method.join, given(card) | adapted)(network)


def returning_logits(network: nn.Module) -> nn.Module:
    """Makes a network of the user's return a bare tensor, with no change to the names of its weights."""

    def logits_alone(module: nn.Module, inputs: tuple[Tensor], returned: Any) -> Tensor:
        found = dict(tensors_in(returned))
        names = [name for name in found if name == f"{OUTPUT}.logits"] or list(found)
        require(len(names) == 1, f"the network returns {', '.join(names) or 'no tensor'}; make it return its logits")
        return as_logits(found[names[0]], len(inputs[0]))

    network.register_forward_hook(logits_alone)
    return network


def normalization_of(card: Card) -> Normalization | None:
    with refusing():
        return parse_normalization(card.recipe["normalize"], card.shape[0])


def _between(outer: Card, stage: Card) -> Normalization:
    """Takes images that are normalised for the whole detector to what a stage was trained on."""
    (mean, std), (stage_mean, stage_std) = (
        map(np.array, normalization_of(card) or ((0.0,), (1.0,))) for card in (outer, stage)
    )
    return Normalization(tuple(((stage_mean - mean) / std).tolist()), tuple((stage_std / std).tolist()))
