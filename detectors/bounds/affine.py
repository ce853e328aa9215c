"""Convolutions, dense layers, scaling, averages and sums."""

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional as F

from oodarena.detectors.bounds.box import UNDERFLOW, Box, rounding
from oodarena.detectors.bounds.operation import Lines, Operation, Rows


class Affine(Operation):
    """W x + b. Rounding moves that by at most `slack` times |W| |x| + |b|."""

    slack: float

    @property
    def offset(self) -> Tensor | float:
        """b, shaped to broadcast over the outputs."""
        return 0.0

    @abstractmethod
    def spread(self, radius: Tensor) -> Tensor:
        """|W| radius + slack |b|, rounded up."""

    @abstractmethod
    def transposed(self, rows: Tensor, shape: Sequence[int]) -> Tensor: ...

    def error(self, given: Box) -> Tensor:
        return self.spread(self.slack * given.magnitude)

    def interval(self, *inputs: Box) -> Box:
        return Box.around(self.apply(inputs[0].centre), self.spread(inputs[0].widened_radius(self.slack)))

    def lines(self, *inputs: Box) -> Lines:
        error, shape = self.error(inputs[0]), inputs[0].lower.shape[1:]
        return Lines(lambda rows: [self.transposed(rows.whole, shape)], self.offset - error, self.offset + error)


@dataclass(eq=False)
class Weighted(Affine):
    weight: Tensor
    bias: Tensor
    bias_size: Tensor | None = None
    """The sum of the magnitudes of the terms that make up the bias, if there are several."""
    extra_roundings: int = 0
    """Of other operations that this one stands for."""

    def __post_init__(self) -> None:
        fan_in, fan_out = self.fans()
        self.work_per_output = fan_in
        # The detector rounds along each row of W; we do so too, or along each column when going backward.
        self.slack = rounding(fan_in + max(fan_in, fan_out) + self.extra_roundings)

    @abstractmethod
    def fans(self) -> tuple[int, int]:
        """The most inputs that one output reads, and the most outputs that read one input."""

    @abstractmethod
    def using(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor: ...

    @property
    def offset(self) -> Tensor:
        return self.bias

    @property
    def size(self) -> Tensor:
        return self.bias.abs() if self.bias_size is None else self.bias_size

    @cached_property
    def _rounded_up(self) -> tuple[Tensor, Tensor]:
        up = 1 + 2 * self.slack
        return up * self.weight.abs(), up * self.slack * self.size + UNDERFLOW

    def apply(self, *inputs: Tensor) -> Tensor:
        return self.using(inputs[0], self.weight, self.bias)

    def spread(self, radius: Tensor) -> Tensor:
        return self.using(radius, *self._rounded_up)

    def reach(self, scales: Tensor) -> Tensor:
        """How far each output moves when the inputs move by `scales` times a vector of L2 length 1."""
        squares = self.using(scales.square(), self.weight.square(), None)
        return (squares + UNDERFLOW).sqrt() * (1 + self.slack)

    def scaled(self, scale: "Scale") -> Self:
        """With a scaling folded in, which must have one value for each of the weight's rows."""
        gain, shift, size = (part.flatten() for part in (scale.weight, scale.bias, scale.size))
        return replace(
            self,
            weight=self.weight * gain.view(-1, *[1] * (self.weight.ndim - 1)),
            bias=gain * self.bias + shift,
            bias_size=gain.abs() * self.size + size,
            extra_roundings=self.extra_roundings + scale.extra_roundings + 8,
        )


class Scale(Weighted):
    """Unit by unit."""

    def fans(self) -> tuple[int, int]:
        return 1, 1

    def using(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        return x * weight if bias is None else torch.addcmul(bias, x, weight)

    def transposed(self, rows: Tensor, shape: Sequence[int]) -> Tensor:
        return rows * self.weight


class Dense(Weighted):
    def fans(self) -> tuple[int, int]:
        return self.weight.shape[1], self.weight.shape[0]

    def using(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        return F.linear(x, weight, bias)

    def transposed(self, rows: Tensor, shape: Sequence[int]) -> Tensor:
        return rows @ self.weight


@dataclass(eq=False, kw_only=True)
class Convolution(Weighted):
    stride: Sequence[int]
    padding: Sequence[int]
    dilation: Sequence[int]
    groups: int

    def fans(self) -> tuple[int, int]:
        outputs, inputs, *kernel = self.weight.shape
        return inputs * math.prod(kernel), outputs // self.groups * math.prod(kernel)

    @property
    def offset(self) -> Tensor:
        return self.bias.view(-1, *[1] * (self.weight.ndim - 2))

    @property
    def _geometry(self) -> tuple[Sequence[int], Sequence[int], Sequence[int], bool, list[int], int]:
        return self.stride, self.padding, self.dilation, False, [0] * len(self.stride), self.groups

    @cached_property
    def _channels_last(self) -> Tensor:
        return self.weight.movedim(1, -1).contiguous().movedim(-1, 1)

    def using(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        return torch.convolution(x, weight, bias, *self._geometry)

    def transposed(self, rows: Tensor, shape: Sequence[int]) -> Tensor:
        like_input, only_input = rows.new_empty(1).expand(len(rows), *shape), (True, False, False)
        pulled: Tensor = torch.ops.aten.convolution_backward(
            rows, like_input, self._channels_last, None, *self._geometry, only_input
        )[0]
        return pulled


class Average(Affine):
    """Any linear function with no negative weight, such as pooling or a sum."""

    def __init__(self, function: Callable[[Tensor], Tensor], fan: int) -> None:
        self.function, self.slack = function, rounding(2 * fan)

    def apply(self, *inputs: Tensor) -> Tensor:
        return self.function(inputs[0])

    def spread(self, radius: Tensor) -> Tensor:
        return self.function(radius) * (1 + 2 * self.slack) + UNDERFLOW

    def transposed(self, rows: Tensor, shape: Sequence[int]) -> Tensor:
        pulled: Tensor = torch.func.vjp(self.function, rows.new_zeros(len(rows), *shape))[1](rows)[0]
        return pulled


@dataclass
class Sum(Operation):
    """x + factor y."""

    factor: float

    def apply(self, *inputs: Tensor) -> Tensor:
        return inputs[0].add(inputs[1], alpha=self.factor)

    def interval(self, *inputs: Box) -> Box:
        x, y = (box.widened_radius(rounding()) for box in inputs)
        radius = x.add_(y, alpha=abs(self.factor)).mul_(1 + 2 * rounding())
        return Box.around(self.apply(*(box.centre for box in inputs)), radius)

    def lines(self, *inputs: Box) -> Lines:
        def pull(rows: Rows) -> list[Tensor]:
            return [rows.whole, rows.whole if self.factor == 1 else self.factor * rows.whole]

        error = rounding() * (inputs[0].magnitude + abs(self.factor) * inputs[1].magnitude) + UNDERFLOW
        return Lines(pull, -error, error)
