"""A detector with the same scores, and a gradient that is worked out from its arithmetic alone."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

from oodarena.attacks.losses import Output
from oodarena.attacks.masking.likeness import joined_to
from oodarena.attacks.masking.secants import honest_slope
from oodarena.attacks.masking.tape import Step, Tape, Value
from oodarena.attacks.objective import is_out_of_memory

Forward = Callable[[Tensor], Output]

AFFINE = {"add", "sub", "rsub", "neg", "clone", "mul", "div"}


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
        if not (images.requires_grad and torch.is_grad_enabled()):
            return plain(images)
        try:
            with torch.autocast(images.device.type, enabled=False):
                return _replayed(plain, images, bypass)
        except Exception as error:
            if is_out_of_memory(error):
                raise
        # Some operations cannot be recorded or have no derivative. An error of the detector's own comes again here.
        return plain(images)

    return forward


class _Unfused(TorchFunctionMode):
    """Under any such mode, torch's transformer layers avoid the fused kernels that have no derivative."""

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return func(*args, **kwargs or {})


def _replayed(detector: Forward, images: Tensor, bypass: bool) -> Output:
    copy = images.detach().clone()
    with _Unfused(), sdpa_kernel(SDPBackend.MATH), Tape(copy, bypass) as tape:
        output = detector(copy)
    score, logits = (None if tensor is None else tape.read(tensor) for tensor in (output.score, output.logits))
    replay = _Replay(tape, images, [value for value in (score, logits) if value])
    return output._replace(
        score=replay[score] if score else output.score, logits=replay[logits] if logits else output.logits
    )


class _Replay:
    """Plays, with autograd, the steps that lead to `wanted`."""

    def __init__(self, tape: Tape, images: Tensor, wanted: list[Value]) -> None:
        self.count, self.tensors, self.ends = len(images), {tape.source: images}, dict[Value, Tensor]()
        self.stretches: dict[Value, list[Step]] = {}
        for step in _leading_to(wanted, tape.steps):
            root = step.results[0].root
            if root:
                self.stretches.setdefault(root, []).append(step)
            read = self.tensors.__getitem__ if root else self.__getitem__
            self.tensors.update(_played(step, read))

    def __getitem__(self, value: Value) -> Tensor:
        """The tensor for use outside its pointwise stretch, which is the moment to judge that stretch's slope."""
        if value not in self.ends:
            self.ends[value] = self._ended(value)
        return self.ends[value]

    def _ended(self, value: Value) -> Tensor:
        tensor, root = self.tensors[value], value.root
        if root is None or not (tensor.is_floating_point() and self.tensors[root].is_floating_point()):
            return tensor
        steps = _leading_to([value], self.stretches[root])
        if _is_plain(steps):
            return tensor

        def stretch(inputs: Tensor) -> Tensor:
            known = {root: inputs}
            for step in steps:
                known.update(_played(step, lambda each: known.get(each, self.tensors[each].detach())))
            return known[value]

        source = self.tensors[root]
        with torch._C.DisableTorchFunction():  # The tangent must be the exact one, whatever race makes of kinks.
            slope = honest_slope(stretch, source.detach().expand(tensor.shape), self.count)
        return tensor if slope is None else joined_to(source, tensor, slope)


def _name(step: Step) -> str:
    return step.function.__name__.split(".")[0].removesuffix("_")


def _is_plain(steps: list[Step]) -> bool:
    """An activation between affine maps, which need not be examined."""
    others = [_name(step) for step in steps if _name(step) not in AFFINE]
    is_chain = all(len(step.operands) == 1 and not step.kwargs.get("rounding_mode") for step in steps)
    return is_chain and others in ([], ["relu"], ["leaky_relu"], ["gelu"], ["silu"])


def _leading_to(wanted: list[Value], steps: list[Step]) -> list[Step]:
    needed, kept = set(wanted), []
    for step in reversed(steps):
        if not needed.isdisjoint(step.results):
            needed.update(step.operands)
            kept.append(step)
    return kept[::-1]


def _played(step: Step, read: Callable[[Value], Tensor]) -> dict[Value, Tensor]:
    function = step.function
    args, kwargs = tree_map_only(Value, read, (list(step.args), step.kwargs))
    schema = getattr(function, "_schema", None)
    if kwargs.pop("out", None) is not None:
        function = getattr(function, "overloadpacket", function)
    elif schema and schema.is_mutable:
        args[0] = args[0].clone()
    outputs = [leaf for leaf in tree_leaves(function(*args, **kwargs)) if isinstance(leaf, Tensor)]
    if any(type(output.grad_fn).__name__ == "NotImplemented" for output in outputs):
        raise NotImplementedError(f"{function} has no derivative")
    return dict(zip(step.results, outputs, strict=True))
