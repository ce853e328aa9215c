"""From the options that name a network and its weights to the network."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from oodarena.base.errors import InputError, refusing, require
from oodarena.base.hardware import seeded
from oodarena.detectors.networks.names import Normalization, parse_normalization
from oodarena.loading.checkpoints import load_into, read_checkpoint, sized_for
from oodarena.loading.choice import DetectorChoice
from oodarena.loading.hubs.hub import Hub
from oodarena.loading.hubs.names import find_hub
from oodarena.loading.networks import built_network, network_plug_in
from oodarena.loading.state_dicts import candidates
from oodarena.loading.trained import trained_network
from oodarena.loading.user_objects import users_object
from oodarena.loading.weights import Card


@dataclass
class Model:
    network: nn.Module
    name: str
    normalization: Normalization | None = None
    card: Card | None = None
    source: str = ""
    """The fingerprint of the user's files that built it."""
    is_users: bool = False
    may_be_folded: bool = False
    classes: int | None = None
    """As its card or its hub says. A backbone has 0."""
    features: str | None = None
    """As its hub says."""
    shown: dict[str, str] = field(default_factory=dict)


def load_model(choice: DetectorChoice, shape: Sequence[int]) -> Model:
    """The network is a new one, or a copy of the user's."""
    tensors, card = read_checkpoint(choice.checkpoint) if choice.checkpoint else ({}, None)
    hub, own = find_hub(choice.arch or (card and card.recipe["arch"])), None
    name = _name(choice.arch or choice.model or (card and card.recipe["arch"]))
    plug_in = None if choice.arch is None else network_plug_in(choice.arch)
    source = plug_in.fingerprint if plug_in and plug_in.reference else ""
    if choice.model is not None:
        own, source = _users_module(choice.model)

    if card and choice.checkpoint:
        network = trained_network(card, tensors, choice.checkpoint, shape, choice.arch, choice.detector, own)
        model = Model(network, name, card=card, classes=card.classes, is_users=card.has_own_layers)
    elif hub:
        model = _from_hub(hub, name, tuple(shape), tensors, choice.checkpoint_key)
        tensors = tensors and hub.renamed_for(model.network, tensors)
    elif own is not None:
        model = Model(own, type(own).__name__)
    else:
        require(choice.arch, f"{choice.checkpoint} does not say which network it is for; give --arch or --model")
        model = Model(sized_for(partial(built_network, choice.arch, shape), tensors, choice.checkpoint_key), name)

    complaint = f"{choice.checkpoint} does not fit {'the model' if own else name}"
    if tensors and not card and (taken := load_into(model.network, tensors, complaint, choice.checkpoint_key)):
        model.shown["weights"] = taken
    if normalize := choice.normalize or (card and card.recipe["normalize"]):
        with refusing():
            model.normalization = parse_normalization(normalize, shape[0])
    model.source, model.is_users = source, model.is_users or own is not None or plug_in is not None
    return model


def _name(given: object) -> str:
    return given if isinstance(given, str) else getattr(given, "__name__", type(given).__name__)


def _from_hub(hub: Hub, name: str, shape: tuple[int, ...], tensors: dict[str, Tensor], key: str | None) -> Model:
    with seeded(0, torch.device("cpu")):
        if tensors:
            build = partial(hub.network, shape, pretrained=False)
            network = sized_for(build, tensors, key)
            head = [name for name, _ in network.named_parameters()][-1]
            network = network if head in candidates(network.state_dict(), tensors, key)[0].tensors else build(0)
        else:
            network = hub.network(shape, None, pretrained=True)
    outputs, features = hub.outputs_of(network)
    # Fine-tuned weights may have reject classes.
    classes = None if tensors and outputs else outputs
    normalization = hub.preprocessing.normalization
    fits = normalization is None or len(normalization.mean) in (1, shape[0])
    require(fits, f"{name} takes images of {hub.preprocessing.shape[0]} channels; give --size without channels")
    return Model(network, name, normalization, may_be_folded=True, classes=classes, features=features)


def _users_module(given: Any) -> tuple[nn.Module, str]:
    network, source = users_object(given, "model")
    if not isinstance(network, nn.Module):
        raise InputError(
            f"--model gave a {type(network).__name__}; it must be a torch module, or a function that returns one "
            "and needs no argument. A function from images to scores goes in --detector"
        )
    while isinstance(network, nn.DataParallel | nn.parallel.DistributedDataParallel):
        network = network.module
    return network if isinstance(given, str) else _copied(network), source


class _CopyingResults(TorchFunctionMode):
    """Weight norm, spectral norm and pruning keep a computed weight, which torch refuses to copy."""

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is Tensor.__deepcopy__ and not args[0].is_leaf:
            return args[0].detach().clone()
        return func(*args, **(kwargs or {}))


def _copied(network: nn.Module) -> nn.Module:
    try:
        with torch.no_grad(), _CopyingResults():
            return copy.deepcopy(network)
    except (TypeError, RuntimeError, copy.Error) as error:
        raise InputError(
            f"the model cannot be copied ({error}), and yours is never changed; "
            "put a function that builds it in a file, and give that as FILE.py:FUNCTION"
        ) from None
