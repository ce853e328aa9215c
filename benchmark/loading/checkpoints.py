"""Checkpoints in other people's formats. Loading one never runs code from it."""

import argparse
import re
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from oodarena.base.errors import InputError, require
from oodarena.loading.networks import built_network
from oodarena.loading.weights import Card, load_weights, network_tensors

WRAPPER_KEYS = ("state_dict", "model_state_dict", "model_state", "model", "net", "network", "weights")
WRAPPER_PARTS = re.compile(r"(?<![^.])(module|_orig_mod)\.")
RESNET_SYNONYMS = {".shortcut.": ".downsample.", "linear.": "fc."}


def read_checkpoint(path: Path) -> tuple[dict[str, Tensor], Card | None]:
    require(path.is_file(), f"the checkpoint {path} does not exist")
    if path.suffix == ".safetensors":
        tensors, card = load_weights(path)
        return network_tensors(tensors), card
    content = _unpickled(path)
    while isinstance(content, Mapping) and (
        keys := [key for key in WRAPPER_KEYS if isinstance(content.get(key), Mapping)]
    ):
        content = content[keys[0]]
    entries = content if isinstance(content, Mapping) else {}
    tensors = {str(name): value for name, value in entries.items() if isinstance(value, Tensor)}
    require(tensors, f"{path} holds no state dict, bare or under {', '.join(WRAPPER_KEYS)}; it has {list(entries)[:8]}")
    return tensors, None


def _unpickled(path: Path) -> Any:
    # Training scripts store their options and NumPy metrics beside the weights. These build data and nothing else.
    scalar, array = np.float64(0).__reduce__()[0], np.empty(0).__reduce__()[0]
    plain_data: list[Any] = [argparse.Namespace, np.dtype, np.ndarray, scalar, array]
    plain_data += [(scalar, "numpy.core.multiarray.scalar"), (array, "numpy.core.multiarray._reconstruct")]
    plain_data += [type(np.dtype(code)) for code in "?bhilqBHILQefd"]
    plain_data += [type(path), (type(path), f"pathlib.{type(path).__name__}")]
    try:
        with torch.serialization.safe_globals(plain_data), warnings.catch_warnings(action="ignore"):
            return torch.load(path, map_location="cpu", weights_only=True)
    except OSError as error:
        raise InputError(f"cannot read the checkpoint {path}: {error.strerror or error}; is it cut short?") from None
    except Exception as error:
        if found := re.search(r"GLOBAL (\S+)", str(error)):
            raise InputError(
                f"{path} holds an object ({found[1]}) that would run code when loaded, so it is refused. "
                "In the code that made it, save the weights alone: torch.save(model.state_dict(), FILE)"
            ) from None
        raise InputError(
            f"{path} is cut short, damaged or not a state dict from torch.save; load TorchScript through --model"
        ) from None


def network_from(arch: Any, shape: Sequence[int], tensors: dict[str, Tensor], path: Path) -> nn.Module:
    """The named network with these weights, and as many outputs as they have."""
    sample = built_network(arch, shape, 2)
    if str(arch).startswith("resnet-"):
        for theirs, ours in RESNET_SYNONYMS.items():
            tensors = {name.replace(theirs, ours): tensor for name, tensor in tensors.items()}
    head = [name for name, _ in sample.named_parameters()][-1]
    found = _renamed_for(sample, tensors)
    outputs = len(found[head]) if head in found and found[head].ndim else 2
    network = built_network(arch, shape, outputs)
    load_into(network, tensors, f"{path} does not fit {arch}")
    return network


def load_into(network: nn.Module, tensors: dict[str, Tensor], complaint: str) -> None:
    wanted, found = network.state_dict(), _renamed_for(network, tensors)
    needed = [name for name in wanted if not name.endswith("num_batches_tracked")]
    problems = {
        "missing": [name for name in needed if name not in found],
        "unexpected": [name for name in found if name not in wanted],
        "of another shape": [
            f"{name} {list(found[name].shape)} for {list(wanted[name].shape)}"
            for name in needed
            if name in found and found[name].shape != wanted[name].shape
        ],
    }
    details = [f"{len(names)} tensor(s) {kind}: {', '.join(names[:3])}" for kind, names in problems.items() if names]
    require(not details, f"{complaint}; {'; '.join(details)}")
    network.load_state_dict(wanted | found)


def _renamed_for(network: nn.Module, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """Undo the prefixes of DataParallel, torch.compile and wrappers such as Lightning's `model.`."""
    wanted = {WRAPPER_PARTS.sub("", name): name for name in network.state_dict()}
    bare = {WRAPPER_PARTS.sub("", name): tensor for name, tensor in tensors.items()}
    while not bare.keys() & wanted.keys() and len({name.partition(".")[0] for name in bare}) == 1:
        if not all("." in name for name in bare):
            break
        bare = {name.partition(".")[2]: tensor for name, tensor in bare.items()}
    return {wanted.get(name, name): tensor for name, tensor in bare.items()}
