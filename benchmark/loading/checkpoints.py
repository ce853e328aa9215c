"""Checkpoints in other people's formats."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from oodarena.base.errors import require
from oodarena.loading.networks import built_network
from oodarena.loading.state_dicts import NESTING, candidates, chosen_weights
from oodarena.loading.unpickling import unpickled
from oodarena.loading.weights import Card, load_weights, network_tensors

DEEPEST_NESTING = 4


def read_checkpoint(path: Path) -> tuple[dict[str, Tensor], Card | None]:
    """Every tensor in the file. One inside a further dict is named like `state_dict/fc.bias`."""
    require(path.is_file(), f"the checkpoint {path} does not exist")
    if path.suffix == ".safetensors":
        tensors, card = load_weights(path)
        return network_tensors(tensors), card
    tensors = dict(_tensors_in(unpickled(path), "", DEEPEST_NESTING))
    require(tensors, f"{path} holds no state dict; save one by torch.save(model.state_dict(), FILE)")
    return tensors, None


def read_card(path: Path | None) -> Card | None:
    return read_checkpoint(path)[1] if path and path.suffix == ".safetensors" else None


def _tensors_in(content: Any, above: str, depth: int) -> Iterator[tuple[str, Tensor]]:
    entries = dict(enumerate(content)) if isinstance(content, list | tuple) else content
    for key, value in entries.items() if isinstance(entries, Mapping) else ():
        if isinstance(value, Tensor):
            yield f"{above}{key}", value
        elif depth:
            yield from _tensors_in(value, f"{above}{key}{NESTING}", depth - 1)


def network_from(
    arch: Any, shape: Sequence[int], tensors: dict[str, Tensor], path: Path, key: str | None = None
) -> nn.Module:
    """The named network with these weights, and as many outputs as they have."""
    network = sized_for(partial(built_network, arch, shape), tensors, key)
    load_into(network, tensors, f"{path} does not fit {arch}", key)
    return network


def sized_for(build: Callable[[int], nn.Module], tensors: dict[str, Tensor], key: str | None) -> nn.Module:
    """The network that `build` makes for the number of outputs that these weights have."""
    network = build(2)
    wanted = network.state_dict()
    heads = [name for name, tensor in network.named_parameters() if 2 in tensor.shape][::-1]
    if len({name.rpartition(".")[0] for name in heads}) > 1:
        wider = build(3).state_dict()
        heads = [name for name in heads if name in wider and wider[name].shape != wanted[name].shape]
    found = candidates(wanted, tensors, key)[0].tensors
    for name in heads:
        if name in found and found[name].ndim == wanted[name].ndim:
            outputs = found[name].shape[wanted[name].shape.index(2)]
            return network if outputs == 2 else build(outputs)
    return network


def load_into(network: nn.Module, tensors: dict[str, Tensor], complaint: str, key: str | None = None) -> str:
    """Returns what was taken, if the file holds more than these weights."""
    wanted = network.state_dict()
    found, account = chosen_weights(wanted, tensors, complaint, key)
    network.load_state_dict(wanted | found)
    return account
