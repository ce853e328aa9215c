"""What a bound needs to know about one operation. Each allows for its own rounding, and for the detector's."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple

from torch import Tensor

from oodarena.detectors.bounds.box import Box


class Rows(NamedTuple):
    """The coefficients of several linear functions of one tensor, whole and split by sign."""

    whole: Tensor
    positive: Tensor
    negative: Tensor


class Lines(NamedTuple):
    """For one image: L(inputs) + low <= output <= U(inputs) + high, where L and U are linear."""

    pull: Callable[[Rows], Sequence[Tensor]]
    """The rows' coefficients on each input: through L where they are positive, and through U elsewhere."""
    low: Tensor
    high: Tensor


class Operation(ABC):
    work_per_output: int = 0
    """Multiplications for one output unit."""

    @abstractmethod
    def apply(self, *inputs: Tensor) -> Tensor: ...

    @abstractmethod
    def interval(self, *inputs: Box) -> Box: ...

    def lines(self, *inputs: Box) -> Lines:
        """By default the lines are flat."""
        output = self.interval(*inputs)
        return Lines(lambda rows: (), output.lower, output.upper)

    def doubt(self, given: Box) -> Tensor | None:
        """For a nonlinear operation, how much it would gain from a tighter box on each input unit."""
        return None
