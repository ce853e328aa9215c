"""A detector with the same scores, and a gradient that is worked out from its arithmetic alone."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode

from oodarena.attacks.losses import Output
from oodarena.attacks.masking.replay import Replay
from oodarena.attacks.masking.tape import Tape, Value
from oodarena.attacks.objective import is_out_of_memory

Forward = Callable[[Tensor], Output]


@dataclass(frozen=True)
class WithoutGradient:
    """For code that fails on tensors that carry a gradient, as NumPy does."""

    with_gradient: Forward

    @torch.no_grad()
    def __call__(self, images: Tensor) -> Output:
        return self.with_gradient(images.detach())


def joined(detector: Forward, bypass: bool = False) -> Forward:
    """Cuts are joined, and steps and ripples get their secants. With `bypass`, any front end acts as the identity."""
    plain = WithoutGradient(detector)

    def forward(images: Tensor) -> Output:
        is_wanted = images.requires_grad and torch.is_grad_enabled()
        return _replayed(plain, images, bypass, Replay.__getitem__) if is_wanted else plain(images)

    return forward


def unwrapped(detector: Forward, bypass: bool = False) -> Forward:
    """The same, but with the score as it was before it was last rounded, clipped, squashed or rippled."""
    return lambda images: _replayed(WithoutGradient(detector), images, bypass, Replay.unwrapped)


class _Unfused(TorchFunctionMode):
    """Under any such mode, torch's transformer layers avoid the fused kernels that have no derivative."""

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return func(*args, **kwargs or {})


def _replayed(detector: Forward, images: Tensor, bypass: bool, read: Callable[[Replay, Value], Tensor]) -> Output:
    copy = images.detach().clone()
    try:
        with torch.autocast(images.device.type, enabled=False):
            with _Unfused(), sdpa_kernel(SDPBackend.MATH), Tape(copy, bypass) as tape:
                output = detector(copy)
            score, logits = (None if each is None else tape.read(each) for each in (output.score, output.logits))
            replay = Replay(tape, images, [value for value in (score, logits) if value])
            return output._replace(
                score=read(replay, score) if score else output.score, logits=replay[logits] if logits else output.logits
            )
    except Exception as error:
        if is_out_of_memory(error):
            raise
    # Some operations cannot be recorded, or have no derivative. An error of the detector's own comes again here.
    return detector(images)
