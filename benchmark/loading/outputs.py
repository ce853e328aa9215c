"""Takes logits and features from a forward pass, once it is settled where they are."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, fields, is_dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from oodarena.base.errors import InputError, require
from oodarena.loading.user_code import running

OUTPUT = "output"
SIGMOIDS = (torch.sigmoid, Tensor.sigmoid, Tensor.sigmoid_, torch.sigmoid_, F.sigmoid, torch.special.expit)
TOKEN_POOLS: dict[str, Callable[[Tensor], Tensor]] = {
    "first": lambda tokens: tokens[:, 0],
    "mean": lambda tokens: tokens.flatten(1, -2).mean(1),
}


def tensors_in(returned: Any, name: str = OUTPUT) -> Iterator[tuple[str, Tensor]]:
    """Named like `output`, `output.0` or `output.logits`."""
    if isinstance(returned, Tensor):
        yield name, returned
        return
    if isinstance(returned, Mapping):
        parts = dict(returned)
    elif isinstance(returned, tuple | list):
        parts = dict(zip(getattr(returned, "_fields", range(len(returned))), returned, strict=True))
    elif is_dataclass(returned):
        parts = {field.name: getattr(returned, field.name) for field in fields(returned)}
    else:
        parts = {key: value for key, value in getattr(returned, "__dict__", {}).items() if isinstance(value, Tensor)}
        parts |= {"logits": returned.logits} if hasattr(returned, "logits") else {}
    for key, part in parts.items():
        yield from tensors_in(part, f"{name}.{key}")


def is_row_for_each(tensor: Tensor, count: int) -> bool:
    return bool(tensor.ndim) and len(tensor) == count and tensor.shape[2:].numel() == 1


def as_logits(output: Any, count: int) -> Tensor:
    require(isinstance(output, Tensor), f"the model returned a {type(output).__name__}, where logits are needed")
    was_squeezed = count == 1 and output.ndim < 2
    require(
        was_squeezed or is_row_for_each(output, count),
        f"the model returned a tensor of {list(output.shape)} for {count} images; it must return one row for each",
    )
    logits: Tensor = output.reshape(count, -1)
    return logits.to(torch.promote_types(logits.dtype, torch.float32))


class BeforeSigmoids(TorchFunctionMode):
    """Keeps what each sigmoid was given, which does not saturate."""

    def __init__(self) -> None:
        super().__init__()
        self.arguments: list[Tensor] = []

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in SIGMOIDS and args:
            self.arguments.append(args[0].clone())
        return func(*args, **(kwargs or {}))


@dataclass(frozen=True)
class Tap:
    """Where features are taken: at a layer's output or input, or among the model's outputs."""

    name: str
    layer: nn.Module | None = None
    at_input: bool = False
    tokens: str | None = None

    def __str__(self) -> str:
        place = f"the {'input' if self.at_input else 'output'} of {self.name}" if self.layer else f"its {self.name}"
        return place + {"first": ", first token", "mean": ", mean of the tokens"}.get(self.tokens or "", "")

    def pooled(self, found: Tensor | None, count: int) -> Tensor:
        if found is None or found.ndim < (3 if self.tokens else 2) or len(found) != count:
            raise InputError(f"{self} gives no features for each image; choose other --features")
        if self.tokens:
            return TOKEN_POOLS[self.tokens](found).float()
        return (found.mean((2, 3)) if found.ndim == 4 else found.flatten(1)).float()


@dataclass(frozen=True)
class Reader:
    model: nn.Module
    logits: str | None
    """The output that holds them. A backbone has none."""
    features: Tap | InputError
    """Or why they cannot be had, for a score that asks."""
    is_binary: bool = False
    """Whether one logit stands for two classes."""
    sigmoid: int | None = None
    """Which of the pass's sigmoids hides that logit."""
    needs_pairs: bool = False
    """For a model that squeezes a batch of one image away."""

    def __call__(self, images: Tensor, with_features: bool) -> tuple[Tensor | None, Tensor | None]:
        if self.needs_pairs and len(images) == 1:
            logits, features = self(torch.cat([images, images]), with_features)
            return None if logits is None else logits[:1], None if features is None else features[:1]
        tap = self.features if with_features else None
        tapped: list[Tensor] = []
        if isinstance(tap, InputError):
            raise tap

        def keep(layer: nn.Module, inputs: Any, output: Any) -> None:
            # A copy, since the model may go on to change it in place.
            found = next(tensors_in(inputs if tap and tap.at_input else output), None)
            tapped.extend([found[1].clone()] if found else [])

        hook = tap.layer.register_forward_hook(keep) if tap and tap.layer is not None else nullcontext()
        sigmoids = BeforeSigmoids()
        with hook, running("the model"), nullcontext() if self.sigmoid is None else sigmoids:
            outputs = dict(tensors_in(self.model(images)))
        features = None
        if tap:
            found = outputs.get(tap.name) if tap.layer is None else next(reversed(tapped), None)
            features = tap.pooled(found, len(images))
        if self.logits is None:
            return None, features
        output = outputs.get(self.logits) if self.sigmoid is None else sigmoids.arguments[self.sigmoid]
        logits = as_logits(output, len(images))
        return F.pad(logits, (1, 0)) if self.is_binary else logits, features
