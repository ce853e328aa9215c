"""A recipe's or a method's optimizer, and its state as named tensors."""

from collections import defaultdict
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import SGD, AdamW, Optimizer

from oodarena.detectors.methods.method import Method
from oodarena.training.muon import Muon
from oodarena.training.recipe import Recipe


def new_optimizer(network: nn.Module, method: Method, recipe: Recipe) -> Optimizer:
    if method.optimizer:
        return method.optimizer(network, recipe.learning_rate)
    learning = [parameter for parameter in network.parameters() if parameter.requires_grad]
    if recipe.optimizer == "adam":
        return AdamW(learning, recipe.learning_rate, (recipe.momentum, 0.999), weight_decay=recipe.weight_decay)
    if recipe.optimizer == "sgd":
        return SGD(learning, recipe.learning_rate, recipe.momentum, weight_decay=recipe.weight_decay)
    dense = [layer.weight for layer in network.modules() if isinstance(layer, nn.Linear)]
    matrices = dense if recipe.optimizer == "muon-dense" else []
    return Muon(learning, recipe.learning_rate, recipe.momentum, weight_decay=recipe.weight_decay, matrices=matrices)


def optimizer_state(optimizer: Optimizer, network: nn.Module) -> dict[str, Tensor]:
    """Named `optimizer.KEY.PARAMETER`, or `number.KEY.PARAMETER` for what the optimizer keeps as a Python number."""
    tensors = {}
    for name, parameter in network.named_parameters():
        for key, value in optimizer.state.get(parameter, {}).items():
            if isinstance(value, Tensor):
                tensors[f"optimizer.{key}.{name}"] = value
            elif value is not None:
                tensors[f"number.{key}.{name}"] = torch.from_numpy(np.array(value))
    return tensors


def restore_optimizer(optimizer: Optimizer, network: nn.Module, tensors: dict[str, Tensor]) -> None:
    parameters = dict(network.named_parameters())
    ordered = (parameter for group in optimizer.param_groups for parameter in group["params"])
    positions = {parameter: position for position, parameter in enumerate(ordered)}
    state = defaultdict[int, dict[str, Any]](dict)
    for path, tensor in tensors.items():
        if path.startswith(("optimizer.", "number.")):
            kind, key, name = path.split(".", 2)
            if tensor.ndim and tensor.shape == parameters[name].shape:
                tensor = torch.empty_like(parameters[name]).copy_(tensor)  # Its layout decides the order of sums.
            state[positions[parameters[name]]][key] = tensor.item() if kind == "number" else tensor
    optimizer.load_state_dict(optimizer.state_dict() | {"state": state})
