"""Joins a detector's gradient again where rounding, detaching or a trip through NumPy cuts it."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from oodarena.attacks.losses import Output
from oodarena.base.errors import InputError

STAIRCASES = {"round", "floor", "ceil", "trunc", "fix", "sign", "sgn"}
FLOOR_DIVISIONS = {"floor_divide", "__floordiv__"}
EXPORTS = {"numpy", "__array__", "tolist", "item"}
FIRST_LAYERS = {F.conv2d, F.linear, torch.matmul, Tensor.matmul, Tensor.__matmul__}


def with_gradient_of(value: Tensor, carrier: Tensor) -> Tensor:
    return value.detach() + (carrier - carrier.detach())


class StraightThrough(TorchFunctionMode):
    """Values stay as they are. Backward, each cut acts as the identity (BPDA, Athalye et al. 2018)."""

    def __init__(self, images: Tensor) -> None:
        super().__init__()
        self.images = images

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, getattr(func, "__name__", "")
        first = args[0] if args else None
        with torch.inference_mode(False), torch.enable_grad():
            if not isinstance(first, Tensor):
                return func(*args, **kwargs)
            if not first.requires_grad:
                if func in FIRST_LAYERS and first.is_floating_point() and first.numel() == self.images.numel():
                    first = with_gradient_of(first, self.images.reshape(first.shape).to(first))
                return func(first, *args[1:], **kwargs)

            attribute = getattr(getattr(func, "__self__", None), "__name__", "")
            if first.grad_fn and (name in ("detach", "detach_") or (name, attribute) == ("__get__", "data")):
                return first
            if name in EXPORTS:
                return func(first.detach(), *args[1:], **kwargs)
            if name.removesuffix("_") in STAIRCASES:
                joined = with_gradient_of(func(first.detach().clone(), *args[1:], **kwargs), first)
                return first.copy_(joined) if name.endswith("_") else joined
            if name in FLOOR_DIVISIONS or (name == "div" and kwargs.get("rounding_mode")):
                return with_gradient_of(func(*args, **kwargs), first / args[1])
            return func(*args, **kwargs)


def joined(detector: Callable[[Tensor], Output]) -> Callable[[Tensor], Output]:
    """The detector under `StraightThrough`, or with no gradient at all if its code cannot run that way."""
    original = detector.with_gradient if isinstance(detector, WithoutGradient) else detector

    def forward(images: Tensor) -> Output:
        if images.requires_grad:
            with suppress(InputError), StraightThrough(images):
                return original(images)
        return WithoutGradient(original)(images)

    return forward


@dataclass(frozen=True)
class WithoutGradient:
    """For code that fails on tensors that carry a gradient, as NumPy does."""

    with_gradient: Callable[[Tensor], Output]

    @torch.no_grad()
    def __call__(self, images: Tensor) -> Output:
        return self.with_gradient(images.detach())
