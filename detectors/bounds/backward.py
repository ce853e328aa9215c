"""Linear bounds on one image, passed backward from any step to the pixels (CROWN; Zhang et al. 2018)."""

import math
from functools import cache

import torch
from torch import Tensor

from oodarena.detectors.bounds.box import UNDERFLOW, Box, rounding
from oodarena.detectors.bounds.intervals import Intervals
from oodarena.detectors.bounds.operation import Lines, Rows

BALL_ITERATIONS = 3


class Backward:
    def __init__(self, intervals: Intervals, image: Tensor, scratch: Tensor) -> None:
        """`scratch` is two rows of free memory. Their length limits how many bounds are passed back at once."""
        self.intervals, self.steps, self.image, self.scratch = intervals, intervals.graph.steps, image, scratch
        self._lines: dict[int, Lines] = {}

    def lowest(self, place: int, units: Tensor, signs: Tensor, boxes: dict[int, Box]) -> Tensor:
        """Lower bounds on some units of a step, times their signs. Earlier steps' boxes must not change afterwards."""
        shape, parts = self.steps[place].shape, [self.image.new_empty(0)]
        most_rows = self.scratch.shape[1] // max(step.shape.numel() for step in self.steps[: place + 1])
        for start in range(0, len(units), most_rows):
            some = slice(start, start + most_rows)
            rows = self.image.new_zeros(len(units[some]), shape.numel())
            rows.scatter_(1, units[some, None], signs.expand(len(units))[some, None])
            parts.append(self._pass_back(place, rows.view(-1, *shape), boxes))
        return torch.cat(parts)

    def _pass_back(self, start: int, coefficients: Tensor, boxes: dict[int, Box]) -> Tensor:
        waiting, terms = {start: coefficients}, []
        while waiting:
            place = max(waiting)
            rows, lines = self._split(waiting.pop(place)), self._lines_of(place, boxes)
            terms.append(_least(rows, lines) if place else self._over_ball(rows, lines))
            for source, pulled in zip(self.steps[place].inputs, lines.pull(rows), strict=False):
                if source in waiting:
                    pulled = pulled + waiting[source]
                    terms.append(-rounding() * _dot(pulled.abs(), boxes[source].magnitude))
                waiting[source] = pulled
        stacked = torch.stack(terms)
        return stacked.sum(0) - rounding(len(terms)) * stacked.abs().sum(0) - UNDERFLOW

    def _lines_of(self, place: int, boxes: dict[int, Box]) -> Lines:
        if place not in self._lines:
            step = self.steps[place]
            pull, low, high = step.operation.lines(*(boxes[source] for source in step.inputs or [0]))
            slack = _dot_slack(step.shape.numel())
            self._lines[place] = Lines(pull, low - slack * low.abs(), high + slack * high.abs())
        return self._lines[place]

    def _over_ball(self, rows: Rows, cube: Lines) -> Tensor:
        """Under L2, a part of each row goes to the ball and the rest to the cube. Any such split gives a bound."""
        over_cube = _least(rows, cube)
        if not self.intervals.is_round:
            return over_cube
        whole, image, radius = rows.whole, self.image, self.intervals.radius
        pixels = tuple(range(1, whole.ndim))
        # The best split gives the cube what pushes past [0, 1] at the worst point, which is image - whole / price.
        length = torch.linalg.vector_norm(whole, dim=pixels, keepdim=True)
        for _ in range(BALL_ITERATIONS):
            price = length / radius
            part = whole.clamp(price * (image - 1), price * image)
            length = torch.linalg.vector_norm(part, dim=pixels, keepdim=True)
        length = length.flatten() * (1 + rounding(image.numel())) + math.sqrt(UNDERFLOW)
        over_ball = _dot(part, image) - radius * length
        error = 2 * _dot_slack(image.numel()) * (_dot(whole.abs(), cube.high) + over_ball.abs())
        return over_cube.fmax(_least(self._split(whole - part), cube) + over_ball - error)

    def _split(self, whole: Tensor) -> Rows:
        """With channels last, which convolutions prefer, and into the scratch memory, since fresh memory is slow."""
        packed = _moved(whole, 1, -1).contiguous()
        positive, negative = self.scratch[:, : whole.numel()].unflatten(1, packed.shape)
        torch.clamp(packed, min=0, out=positive)
        torch.clamp(packed, max=0, out=negative)
        return Rows(*(_moved(part, -1, 1) for part in (packed, positive, negative)))


def _moved(rows: Tensor, source: int, destination: int) -> Tensor:
    return rows.movedim(source, destination) if rows.ndim > 2 else rows


def _least(rows: Rows, lines: Lines) -> Tensor:
    return _dot(rows.positive, lines.low) + _dot(rows.negative, lines.high)


@cache
def _groups(size: int) -> int:
    return next(groups for groups in range(math.isqrt(size) // 4 + 1, 0, -1) if size % groups == 0)


def _dot(rows: Tensor, vector: Tensor) -> Tensor:
    """Summed in groups, since one long sum could round by as much as a small radius moves it."""
    left, right = (_moved(part, 1, -1).reshape(len(part), _groups(vector.numel()), -1) for part in (vector, rows))
    return torch.bmm(left.transpose(0, 1), right.permute(1, 2, 0)).sum((0, 1))


def _dot_slack(size: int) -> float:
    return rounding(_groups(size) + size // _groups(size))
