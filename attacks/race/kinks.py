"""The shapes of kink that networks have, each with its rounded slope."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Protocol

import torch
from torch import Tensor

OPTIMISM = 1 / 3
"""In widths. A unit whose rise would help the attack is taken to be this much higher, and others this much lower."""
POOL_SHARPNESS = 0.45
"""Rivals in a pool move against each other, so their kinks are rounded more widely."""

Sharpness = Callable[[Tensor], Tensor]
"""From a layer's inputs to one over the width of the rounding."""
Rule = Callable[[Tensor, bool], tuple[Tensor, ...]]
"""From the output's gradient, and whether to be exact, to each input's gradient. It keeps no input itself, since the
network may go on to overwrite that."""
Number = float | Tensor


class Kink(Protocol):
    @property
    def inputs(self) -> tuple[Tensor, ...]: ...

    def rule(self, sharpness: Sharpness) -> Rule: ...


def beyond(distance: Tensor, gradient: Tensor, exact: bool, bend: float = 1) -> Tensor:
    """The share of the gradient that belongs to a kink's far side. `distance` is in widths, `bend` is 1 if convex."""
    if exact:
        return gradient * (distance > 0)
    share = gradient.sign().to(distance.dtype)
    return torch.add(distance, share, alpha=OPTIMISM * bend, out=share).sigmoid_().mul_(gradient)


@dataclass(frozen=True)
class Hinges:
    """A piecewise linear function of each unit: its slope at the far left, and where it changes by how much."""

    units: Tensor
    left: Number
    changes: Sequence[tuple[Number, Number]]

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        return (self.units,)

    def rule(self, sharpness: Sharpness) -> Rule:
        scale, left = sharpness(self.units), self.left
        hinges = [(_minus(self.units, place) * scale, change) for place, change in self.changes]

        def rule(gradient: Tensor, exact: bool) -> tuple[Tensor, ...]:
            parts = [] if _is(left, 0) else [gradient * left]
            for distance, change in hinges:
                share = beyond(distance, gradient, exact)
                parts.append(share if _is(change, 1) else share * change)
            return (sum(parts[1:], parts[0]),)

        return rule


@dataclass(frozen=True)
class Choice:
    """`above` where `lead` is positive and `below` elsewhere, as in the larger or the smaller of two tensors."""

    lead: Tensor
    above: Tensor
    below: Tensor
    bend: float = 1

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        return self.above, self.below

    def rule(self, sharpness: Sharpness) -> Rule:
        distance, bend = self.lead * sharpness(self.lead), self.bend

        def rule(gradient: Tensor, exact: bool) -> tuple[Tensor, ...]:
            share = beyond(distance, gradient, exact, bend)
            return share, gradient - share if exact else beyond(-distance, gradient, False, bend)

        return rule


@dataclass(frozen=True)
class Curve:
    """A smooth kin of ReLU, whose bend of about `width` is stretched to take in the rounding."""

    units: Tensor
    function: Callable[[Tensor], Tensor]
    width: float

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        return (self.units,)

    def rule(self, sharpness: Sharpness) -> Rule:
        shrink = (sharpness(self.units) * self.width).pow_(-2).add_(1).rsqrt_()
        stretched, function = self.units * shrink, self.function

        def rule(gradient: Tensor, exact: bool) -> tuple[Tensor, ...]:
            return _pulled_back(function, stretched / shrink if exact else stretched, gradient)

        return rule


@dataclass(frozen=True)
class Largest:
    """The largest of the units along `axes`, or with a `sign` of -1 the smallest. Near misses share its gradient."""

    units: Tensor
    axes: tuple[int, ...]
    sign: float = 1

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        return (self.units,)

    def rule(self, sharpness: Sharpness) -> Rule:
        units, axes = self.units * self.sign, self.axes
        behind = (units - units.amax(axes, keepdim=True)).mul_(sharpness(units) * POOL_SHARPNESS)

        def rule(gradient: Tensor, exact: bool) -> tuple[Tensor, ...]:
            weights = (behind == 0).to(behind.dtype) if exact else behind.exp()
            total = weights.sum(axes, keepdim=True)
            return (weights * (gradient.reshape(total.shape) / total),)

        return rule


@dataclass(frozen=True)
class Pooling:
    """The largest unit in each window of a feature map. Near misses share its gradient."""

    units: Tensor
    function: Callable[[Tensor], Tensor]
    axes: Sequence[tuple[int, int, int, int]]
    """The window's size, stride, padding and dilation, for the height and for the width."""

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        return (self.units,)

    def rule(self, sharpness: Sharpness) -> Rule:
        function, axes = self.function, self.axes
        scaled = self.units * (sharpness(self.units) * POOL_SHARPNESS)

        def rule(gradient: Tensor, exact: bool) -> tuple[Tensor, ...]:
            if exact:
                return _pulled_back(function, scaled, gradient)
            largest = function(scaled)
            rows, columns = (
                _window_places(*each) for each in zip(axes, scaled.shape[2:], largest.shape[2:], strict=True)
            )
            places = [
                ((..., *units), (..., *windows))
                for units, windows in (zip(*pair, strict=True) for pair in product(rows, columns))
            ]
            weights, total = [], torch.zeros_like(largest)
            for units, windows in places:
                weights.append((scaled[units] - largest[windows]).exp_())
                total[windows].add_(weights[-1])
            shared, pulled = gradient / total, torch.zeros_like(scaled)
            for weight, (units, windows) in zip(weights, places, strict=True):
                pulled[units].addcmul_(weight, shared[windows])
            return (pulled,)

        return rule


def _window_places(axis: tuple[int, int, int, int], length: int, windows: int) -> list[tuple[slice, slice]]:
    """For each place in a window: the units that fill it, and the windows in which it is not padding."""
    size, stride, padding, dilation = axis
    places = []
    for offset in range(-padding, size * dilation - padding, dilation):
        first, end = max(-(offset // stride), 0), min((length - 1 - offset) // stride + 1, windows)
        if first < end:
            places.append((slice(offset + first * stride, offset + (end - 1) * stride + 1, stride), slice(first, end)))
    return places


def _pulled_back(function: Callable[[Tensor], Tensor], points: Tensor, gradient: Tensor) -> tuple[Tensor, ...]:
    is_recorded = torch.is_grad_enabled()
    with torch.enable_grad():
        points = points.detach().requires_grad_()
        return torch.autograd.grad(function(points), points, gradient, create_graph=is_recorded)


def _is(number: Number, value: float) -> bool:
    return not isinstance(number, Tensor) and number == value


def _minus(units: Tensor, place: Number) -> Tensor:
    return units if _is(place, 0) else units - place
