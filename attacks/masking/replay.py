"""Plays a tape again with autograd, and puts a useful slope in the place of one that misleads."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from oodarena.attacks.masking.likeness import gain_over, joined_to
from oodarena.attacks.masking.secants import honest_slope, trend
from oodarena.attacks.masking.tape import Step, Tape, Value, tensors_among, viewed

AFFINE = {"add", "sub", "rsub", "neg", "clone", "mul", "div"}
ACTIVATIONS = {"relu", "leaky_relu", "gelu", "silu"}
LAYERS = {"convolution", "_convolution", "addmm", "mm", "bmm"}


class Replay:
    """Plays the steps that lead to `wanted`."""

    def __init__(self, tape: Tape, images: Tensor, wanted: list[Value]) -> None:
        self.count, self.tensors, self.ends = len(images), {tape.source: images}, dict[Value, Tensor]()
        self.steps, self.stretches = _leading_to(wanted, tape.steps), dict[Value, list[Step]]()
        self.is_bypassing = tape.bypass
        for step in self.steps:
            if root := step.results[0].root:
                self.stretches.setdefault(root, []).append(step)
            self.tensors.update(_played(step, self.tensors.__getitem__ if root else self.__getitem__))
            self.is_bypassing &= _name(step) not in LAYERS

    def __getitem__(self, value: Value) -> Tensor:
        """The tensor for use outside its pointwise stretch, which is the moment to judge that stretch's slope."""
        if value not in self.ends:
            tensor, slope = self.tensors[value], self._slope(value)
            self.ends[value] = tensor if slope is None else joined_to(self.tensors[value.root or value], tensor, slope)
        return self.ends[value]

    def unwrapped(self, score: Value) -> Tensor:
        """What the score is a pointwise function of, with the sign that makes the two rise together."""
        step = next(step for step in reversed(self.steps) if score in step.results)
        inner = step.operands[0] if step.function is viewed else score.root
        if inner is None or self.tensors[inner].numel() != self.count:
            return self[score].flatten()
        with torch._C.DisableTorchFunction():
            sign = trend(partial(self._stretch, score), self.tensors[inner].detach()).flatten() if score.root else 1
        return sign * self.unwrapped(inner)

    def _slope(self, value: Value) -> Tensor | None:
        """None where autograd's will do."""
        tensor, root = self.tensors[value], value.root
        if root is None or not (tensor.is_floating_point() and self.tensors[root].is_floating_point()):
            return None
        steps, inputs = _leading_to([value], self.stretches[root]), self.tensors[root].detach().expand(tensor.shape)
        bends = [_name(step) for step in steps if not _is_affine(step)]
        if bends and self.is_bypassing and tensor.ndim > 1 and (gain := gain_over(inputs, tensor.detach())) is not None:
            return gain
        if len(bends) <= 1 and ACTIVATIONS.issuperset(bends):
            return None
        with torch._C.DisableTorchFunction():  # The tangent must be the exact one, whatever race makes of kinks.
            return honest_slope(partial(self._stretch, value), inputs, self.count)

    def _stretch(self, value: Value, inputs: Tensor) -> Tensor:
        """What `value` would be if its root were `inputs`."""
        assert value.root
        known = {value.root: inputs}
        for step in _leading_to([value], self.stretches[value.root]):
            known.update(_played(step, lambda each: known.get(each, self.tensors[each].detach())))
        return known[value]


def _name(step: Step) -> str:
    return step.function.__name__.split(".")[0].removesuffix("_")


def _is_affine(step: Step) -> bool:
    return _name(step) in AFFINE and len(step.operands) == 1 and not step.kwargs.get("rounding_mode")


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
    outputs = tensors_among(function(*args, **kwargs))
    if any(type(output.grad_fn).__name__ == "NotImplemented" for output in outputs):
        raise NotImplementedError(f"{function} has no derivative")
    return dict(zip(step.results, outputs, strict=True))
