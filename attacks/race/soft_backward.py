"""A backward pass through rounded ReLUs, which sees units that are about to switch. The forward pass is exact."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

IN_PLACE = {torch.relu_, Tensor.relu_}
RELUS = {F.relu, torch.relu, Tensor.relu, *IN_PLACE}

FIRST_MOVE = 0.12
"""How far units are taken to move before that is known, as a share of their mean size."""
OPTIMISM = 1 / 3
"""A unit whose rise helps the attack is rounded more widely than one whose rise hinders it."""


class SoftBackward(TorchFunctionMode):
    """Within this mode ReLU's slope is a sigmoid. One object serves one step of a search.

    The sigmoid's width is `softness` times the mean size of the layer's inputs, plus `reach` times how far the
    channel's inputs have moved from `earlier`, the `samples` of the step before.
    """

    def __init__(self, softness: float, reach: float = 0, earlier: Sequence[Tensor] = ()) -> None:
        super().__init__()
        self.softness, self.reach, self.earlier, self.in_forward = softness, reach, iter(earlier), False
        self.samples: list[Tensor] = []

    def __enter__(self) -> "SoftBackward":
        self.in_forward = True
        super().__enter__()  # type: ignore[no-untyped-call]
        return self

    def __exit__(self, *details: Any) -> None:
        self.in_forward = False
        super().__exit__(*details)  # type: ignore[no-untyped-call]

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in RELUS and args and args[0].requires_grad and args[0].ndim > 1:
            return _SoftRelu.apply(args[0], self, func in IN_PLACE or kwargs.get("inplace", False))
        return func(*args, **kwargs)

    def width(self, inputs: Tensor) -> Tensor:
        is_map = inputs.ndim == 4
        # A quarter of a feature map tells nearly as much as all of it, in less time and memory.
        sample = (inputs[..., ::2, ::2] if is_map else inputs).clone()
        self.samples.append(sample)
        layer, earlier = tuple(range(1, inputs.ndim)), next(self.earlier, None)
        size = sample.abs().mean(layer, keepdim=True)
        if earlier is None or earlier.shape != sample.shape:
            moved = FIRST_MOVE * size
        else:
            moved = (sample - earlier).abs_().mean((2, 3) if is_map else layer, keepdim=True)
        return (self.softness * size + self.reach * moved).clamp_min_(torch.finfo(inputs.dtype).tiny ** 0.5)


class _SoftRelu(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, mode: SoftBackward, in_place: bool) -> Tensor:
        ctx.mode = mode
        ctx.save_for_backward(inputs * mode.width(inputs).reciprocal_())
        if in_place:
            ctx.mark_dirty(inputs)
        return F.relu(inputs, in_place)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        (scaled,) = ctx.saved_tensors
        # A score such as ODIN's takes a gradient of its own, which is part of the forward pass and must stay exact.
        if ctx.mode.in_forward:
            return gradient * (scaled > 0), None, None
        slope = gradient.sign()
        return torch.addcmul(scaled, scaled, slope, value=-OPTIMISM, out=slope).sigmoid_().mul_(gradient), None, None
