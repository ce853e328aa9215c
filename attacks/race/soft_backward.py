"""A backward pass through rounded kinks, which sees units that are about to switch. The forward pass is exact."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from oodarena.attacks.race.kinks import Kink
from oodarena.attacks.race.spellings import kink_in, note_comparison


class SoftBackward(TorchFunctionMode):
    """Within this mode the slope at a kink changes along a sigmoid. One object serves one step of a search.

    The sigmoid's width is `softness` times the mean size of the layer's inputs, plus `reach` times how far the
    channel's inputs have moved from `earlier`, the `samples` of the step before. Where there are none, they are taken
    to have moved by `guess` times their mean size.
    """

    def __init__(self, softness: float, reach: float = 0, earlier: Sequence[Tensor] = (), guess: float = 0) -> None:
        super().__init__()
        self.softness, self.reach, self.guess = softness, reach, guess
        self.earlier, self.in_forward = iter(earlier), False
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
        if (kink := kink_in(func, args, kwargs)) is None:
            return note_comparison(func, args, func(*args, **kwargs))
        returned: list[Any] = []

        def values() -> Tensor:
            returned.append(func(*args, **kwargs))
            # An assignment to some elements returns nothing, and `max` along an axis returns indices too.
            value: Tensor = args[0] if returned[0] is None else returned[0]
            return value[0] if isinstance(value, tuple) else value

        value = _Rounded.apply(self, values, kink, *kink.inputs)
        return type(returned[0])((value, returned[0][1])) if isinstance(returned[0], tuple) else value

    def sharpness(self, units: Tensor) -> Tensor:
        """One over the width. Means run only over axes that lie within one image, wherever the batch's axis is."""
        is_map = units.ndim == 4
        # A quarter of a feature map tells nearly as much as all of it, in less time and memory.
        sample = (units[..., ::2, ::2] if is_map else units).clone()
        self.samples.append(sample)
        earlier = next(self.earlier, None)
        size = sample.abs().mean((1, 2, 3) if is_map else -1, keepdim=True)
        if earlier is None or earlier.shape != sample.shape:
            width = size.mul_(self.softness + self.reach * self.guess)
        else:
            moved = (sample - earlier).abs_().mean((2, 3) if is_map else -1, keepdim=True)
            width = torch.add(size.mul_(self.softness), moved, alpha=self.reach)
        return width.clamp_min_(torch.finfo(units.dtype).tiny ** 0.5).reciprocal_()


class _Rounded(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, mode: SoftBackward, values: Callable[[], Tensor], kink: Kink, *inputs: Tensor) -> Tensor:
        ctx.mode, ctx.rule = mode, kink.rule(mode.sharpness)
        value = values()
        ctx.mark_dirty(*(tensor for tensor in inputs if tensor is value))
        return value

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        # A score such as ODIN's takes a gradient of its own, which is part of the forward pass and must stay exact.
        return None, None, None, *ctx.rule(gradient, ctx.mode.in_forward)
