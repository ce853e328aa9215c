"""Moving units about, and reducing them to their largest or to their log-sum-exp."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from oodarena.detectors.bounds.box import UNDERFLOW, Box, rounding
from oodarena.detectors.bounds.operation import Lines, Operation, Rows


@dataclass(eq=False)
class Gather(Operation):
    """Picks units from its inputs and from constants, laid end to end. Every reshape, slice, join and pad is one."""

    shape: torch.Size
    index: Tensor | None = None
    """None takes them all, in order."""
    constants: Tensor | None = None

    def apply(self, *inputs: Tensor) -> Tensor:
        return self._pick(inputs, self.constants)

    def interval(self, *inputs: Box) -> Box:
        if self.constants is None and all(box.is_centred for box in inputs):
            return Box.around(self.apply(*(box.centre for box in inputs)), self.apply(*(box.radius for box in inputs)))
        return Box.between(self.apply(*(box.lower for box in inputs)), self.apply(*(box.upper for box in inputs)))

    def lines(self, *inputs: Box) -> Lines:
        sizes = [box.lower.numel() for box in inputs]
        total = sum(sizes) + (0 if self.constants is None else len(self.constants))

        def pull(rows: Rows) -> list[Tensor]:
            flat = rows.whole.reshape(len(rows.whole), -1)
            if self.index is not None:
                flat = flat.new_zeros(len(flat), total).scatter_add_(1, self.index.expand_as(flat), flat)
            parts = flat[:, : sum(sizes)].split(sizes, 1)
            return [part.reshape(-1, *box.lower.shape[1:]) for part, box in zip(parts, inputs, strict=True)]

        offset = self.apply(*(torch.zeros_like(box.lower) for box in inputs))
        error = rounding(self.repeats) * self.interval(*inputs).magnitude
        return Lines(pull, offset - error, offset + error)

    @cached_property
    def repeats(self) -> int:
        """The most times that one unit is picked."""
        return 1 if self.index is None else int(self.index.bincount().max())

    def _pick(self, inputs: Sequence[Tensor], constants: Tensor | None) -> Tensor:
        count = len(inputs[0])
        if self.index is None and constants is None and all(x.shape[2:] == self.shape[1:] != () for x in inputs):
            return torch.cat(list(inputs), 1)  # Unlike flattening, this leaves channels last.
        parts = [x.reshape(count, -1) for x in inputs] + ([] if constants is None else [constants.expand(count, -1)])
        flat = parts[0] if len(parts) == 1 else torch.cat(parts, 1)
        return (flat if self.index is None else flat.gather(1, self.index.expand(count, -1))).view(count, *self.shape)

    def reach(self, scales: Tensor) -> Tensor:
        """As for a weighted layer. Copies of a unit move together, which lengthens the vector."""
        still = None if self.constants is None else torch.zeros_like(self.constants)
        return self._pick([scales], still) * math.sqrt(self.repeats)


class Maximum(Operation):
    """Over the first dimension after the images'."""

    def apply(self, *inputs: Tensor) -> Tensor:
        return inputs[0].amax(1)

    def interval(self, *inputs: Box) -> Box:
        return inputs[0].through(self.apply)

    def lines(self, *inputs: Box) -> Lines:
        """Below, the unit with the highest lower end. Above, the chord of max(that unit, the most of the others)."""
        given = inputs[0]
        lower, leader = given.lower.max(1, keepdim=True)
        upper = given.upper.gather(1, leader)
        others = given.upper.scatter(1, leader, -math.inf).amax(1, keepdim=True)
        left, right = lower.maximum(others), upper.maximum(others)
        slope = ((right - left) / (upper - lower)).nan_to_num(0, 0, 0)
        chosen = torch.zeros_like(given.lower).scatter_(1, leader, 1)

        def pull(rows: Rows) -> list[Tensor]:
            return [chosen * rows.positive[:, None].addcmul(rows.negative[:, None], slope)]

        error = rounding() * (lower.abs() + right.abs())[:, 0] + UNDERFLOW
        return Lines(pull, -error, (left - slope * lower)[:, 0] + error)

    def doubt(self, given: Box) -> Tensor:
        rivals = (given.upper - given.lower.amax(1, keepdim=True)).relu()
        return rivals * ((rivals > 0).sum(1, keepdim=True) > 1)


class LogSumExp(Operation):
    """Over the first dimension after the images'."""

    def apply(self, *inputs: Tensor) -> Tensor:
        return inputs[0].logsumexp(1)

    def interval(self, *inputs: Box) -> Box:
        box, terms = inputs[0].through(self.apply), inputs[0].lower.shape[1]
        slack = rounding(2 * terms + 16)
        return Box.between(box.lower - slack * (1 + box.lower.abs()), box.upper + slack * (1 + box.upper.abs()))

    def lines(self, *inputs: Box) -> Lines:
        """It is convex, so a tangent lies below. Above lies a tangent of the logarithm, at the chords of each exp."""
        given = inputs[0]
        tangent, width = given.lower.softmax(1), (given.upper - given.lower).clamp(min=1e-12)
        chords = given.upper.softmax(1) * -torch.expm1(-width) / width

        def pull(rows: Rows) -> list[Tensor]:
            return [(rows.positive[:, None] * tangent).addcmul_(rows.negative[:, None], chords)]

        terms = tangent.shape[1]
        error = rounding(4 * terms + 16) * (1 + math.log(terms) + given.magnitude.amax(1))
        low = -torch.xlogy(tangent, tangent).sum(1)
        return Lines(pull, low - error, self.apply(given.upper) - (chords * given.upper).sum(1) + error)

    def doubt(self, given: Box) -> Tensor:
        return given.radius * given.upper.softmax(1).clamp(min=1e-6)
