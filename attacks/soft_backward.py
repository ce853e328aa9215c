"""A backward pass through rounded ReLUs, which sees units that are about to switch. The forward pass is exact."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

IN_PLACE = {torch.relu_, Tensor.relu_}
RELUS = {F.relu, torch.relu, Tensor.relu, *IN_PLACE}


class SoftBackward(TorchFunctionMode):
    """Within this mode ReLU's slope is sigmoid(a / (softness · mean|a|)), the mean over the image's layer."""

    def __init__(self, softness: float) -> None:
        super().__init__()
        self.softness, self.in_forward = softness, True

    def __exit__(self, *details: Any) -> None:
        self.in_forward = False
        super().__exit__(*details)  # type: ignore[no-untyped-call]

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in RELUS and args and args[0].requires_grad and args[0].ndim > 1:
            return _SoftRelu.apply(args[0], self, func in IN_PLACE or kwargs.get("inplace", False))
        return func(*args, **kwargs)


class _SoftRelu(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, mode: SoftBackward, in_place: bool) -> Tensor:
        slope = inputs.abs()
        scale = slope.mean(tuple(range(1, inputs.ndim)), keepdim=True).mul_(mode.softness).add_(1e-30)
        ctx.mode = mode
        ctx.save_for_backward(torch.mul(inputs, scale.reciprocal_(), out=slope).sigmoid_())
        if in_place:
            ctx.mark_dirty(inputs)
        return F.relu(inputs, in_place)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        (slope,) = ctx.saved_tensors
        # A score such as ODIN's takes a gradient of its own, which is part of the forward pass and must stay exact.
        return gradient * (slope > 0.5 if ctx.mode.in_forward else slope), None, None
