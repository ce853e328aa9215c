"""Intervals for each unit of a tensor, and how much float32 can round."""

from collections.abc import Callable
from functools import cached_property

import torch
from torch import Tensor

UNIT_ROUNDOFF = 2.0**-24
SPARE_ROUNDINGS = 16
"""Added to every count: for constants, for changes of a box's form, and for working out the allowance itself."""
UNDERFLOW = 1e-30


def rounding(count: int = 0) -> float:
    """The relative error that `count` roundings can add up to, in any order (Higham's gamma)."""
    total = (count + SPARE_ROUNDINGS) * UNIT_ROUNDOFF
    return total / (1 - total) if total < 0.25 else torch.inf


class Box:
    """Two ends, or a centre and a radius, whichever is asked for. Images come first. NaN stands for no bound."""

    is_centred = False
    """Whether it was given by centre and radius. Otherwise those are rounded, and their reader must allow for that."""

    @classmethod
    def between(cls, lower: Tensor, upper: Tensor) -> "Box":
        box = cls()
        box.lower, box.upper = lower, upper
        return box

    @classmethod
    def around(cls, centre: Tensor, radius: Tensor) -> "Box":
        box = cls()
        box.centre, box.radius, box.is_centred = centre, radius, True
        return box

    @cached_property
    def lower(self) -> Tensor:
        return self.centre - self.radius

    @cached_property
    def upper(self) -> Tensor:
        return self.centre + self.radius

    @cached_property
    def centre(self) -> Tensor:
        return self.lower.lerp(self.upper, 0.5)

    @cached_property
    def radius(self) -> Tensor:
        return self.upper - self.centre

    @cached_property
    def magnitude(self) -> Tensor:
        return torch.maximum(-self.lower, self.upper)

    def widened_radius(self, slack: float) -> Tensor:
        """radius + slack |centre|."""
        size = self.centre.abs()
        return torch.add(self.radius, size, alpha=slack, out=size)

    def through(self, rising: Callable[[Tensor], Tensor]) -> "Box":
        """The box after a function that never falls when an input rises."""
        return Box.between(rising(self.lower), rising(self.upper))

    def within(self, other: "Box") -> "Box":
        return Box.between(torch.fmax(self.lower, other.lower), torch.fmin(self.upper, other.upper))
