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
    def __init__(self, intervals: Intervals, image: Tensor, room: int) -> None:
        """`room` is how many numbers the rows at one step may hold."""
        self.intervals, self.steps, self.image = intervals, intervals.graph.steps, image
        self.most_rows = max(room // max(step.shape.numel() for step in self.steps), 2)
        self._lines: dict[int, Lines] = {}

    def box(self, place: int, units: Tensor, boxes: dict[int, Box]) -> Box:
        """Bounds on some units of a step. The boxes of earlier steps must not change from now on."""
        shape, parts = self.steps[place].shape, []
        for some in units.split(self.most_rows // 2):
            rows = self.image.new_zeros(len(some), shape.numel()).scatter_(1, some[:, None], 1)
            parts.append(self._lowest(place, torch.cat([rows, -rows]).view(-1, *shape), boxes).view(2, -1))
        lower, negated_upper = torch.cat(parts, 1)
        return Box.between(lower, -negated_upper)

    def _lowest(self, start: int, coefficients: Tensor, boxes: dict[int, Box]) -> Tensor:
        """A lower bound on each row's linear function of a step's output."""
        waiting, terms = {start: coefficients}, []
        while waiting:
            place = max(waiting)
            rows, lines = _split(waiting.pop(place)), self._lines_of(place, boxes)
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
        whole, image, radius = rows.whole.flatten(1), self.image.flatten(1), self.intervals.radius
        # The best split gives the cube what pushes past [0, 1] at the worst point, which is x - whole / price.
        price = whole.norm(dim=1, keepdim=True) / radius + UNDERFLOW
        for _ in range(BALL_ITERATIONS):
            part = whole.clamp(price * (image - 1), price * image)
            price = part.norm(dim=1, keepdim=True) / radius + UNDERFLOW
        slack = rounding(image.numel())
        over_ball = _dot(part, image) - radius * (1 + slack) * (part.norm(dim=1) + math.sqrt(UNDERFLOW))
        error = 2 * _dot_slack(image.numel()) * (_dot(whole.abs(), image + radius) + over_ball.abs())
        return over_cube.fmax(_least(_split(whole - part), cube) + over_ball - error)


def _split(whole: Tensor) -> Rows:
    whole = whole.contiguous()
    return Rows(whole, whole.clamp(min=0), whole.clamp(max=0))


def _least(rows: Rows, lines: Lines) -> Tensor:
    return _dot(rows.positive, lines.low) + _dot(rows.negative, lines.high)


@cache
def _groups(size: int) -> int:
    return next(groups for groups in range(math.isqrt(size) // 4 + 1, 0, -1) if size % groups == 0)


def _dot(rows: Tensor, vector: Tensor) -> Tensor:
    """Summed in groups, since one long sum could round by as much as a small radius moves it."""
    groups = _groups(vector.numel())
    return torch.bmm(vector.reshape(groups, 1, -1), rows.reshape(len(rows), groups, -1).permute(1, 2, 0)).sum((0, 1))


def _dot_slack(size: int) -> float:
    return rounding(_groups(size) + size // _groups(size))
