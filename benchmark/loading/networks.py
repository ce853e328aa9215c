"""Whatever `--arch` names, as a network with fresh weights."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

from oodarena.base.errors import InputError, refusing, require
from oodarena.base.hardware import seeded
from oodarena.base.options import split_settings
from oodarena.detectors.networks.build import build_network
from oodarena.loading.hubs.names import find_hub, hub_reference
from oodarena.loading.references import PlugIn, is_plug_in, load_plug_in, require_settings
from oodarena.loading.user_code import running


def network_plug_in(arch: Any) -> PlugIn | None:
    """The user's code behind `arch`, with its fingerprint. This imports it."""
    return load_plug_in(arch, "network") if is_plug_in(arch, "network") and not hub_reference(arch) else None


def built_network(arch: Any, shape: Sequence[int], outputs: int, seed: int = 0) -> nn.Module:
    """A plug-in is a function or class `network(shape, outputs, **settings)`, with `shape` as (C, H, W).

    A model from a hub has its pretrained weights, and a fresh head if it had another number of outputs.
    """
    if hub := find_hub(arch):
        with seeded(seed, torch.device("cpu")):
            return hub.network(tuple(shape), outputs, pretrained=True)
    plug_in = network_plug_in(arch)
    if plug_in is None:
        name, settings = split_settings(arch)
        try:
            with refusing():
                return build_network(name, shape, outputs, seed, **settings)
        except TypeError as error:
            raise InputError(f"cannot build {arch}: {error}") from None
    usage = "--arch must name a function of (shape, outputs) that returns a torch module"
    require(
        callable(plug_in.found) and not isinstance(plug_in.found, nn.Module), f"{usage}; a ready module goes in --model"
    )
    require_settings(plug_in.found, plug_in.settings, plug_in.name, taken=2)
    with seeded(seed, torch.device("cpu")), running(f"the network {plug_in.name}"):
        network = plug_in.found(tuple(shape), outputs, **plug_in.settings)
    if not isinstance(network, nn.Module):
        raise InputError(f"{plug_in.name} returned a {type(network).__name__}; {usage}")
    return network
