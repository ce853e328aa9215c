"""Activations, and other functions of one unit at a time."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from oodarena.detectors.bounds.box import UNDERFLOW, Box, rounding
from oodarena.detectors.bounds.operation import Lines, Operation, Rows

PIECES = 16
"""A bent function is sampled at the ends of so many pieces of its interval."""
NEAR_TIE = 0.02
LIBRARY_ERROR = rounding(16)
"""The relative error of exp, erf and their like, which libraries keep to a few units in the last place."""


@dataclass(frozen=True)
class Curve(Operation):
    function: Callable[[Tensor], Tensor]
    kinks: Sequence[float] = ()
    curvature: float = 0
    """A bound on the size of the second derivative, away from the kinks."""
    turns: Sequence[float] = ()
    """Where it changes direction. With none, it only rises."""
    cancels: bool = False
    """Whether its formula subtracts, so that its error grows with 1 + |x| and not with the result alone."""
    exact: bool = False
    """Whether it only ever returns its input or a constant."""

    def apply(self, *inputs: Tensor) -> Tensor:
        return self.function(inputs[0])

    def interval(self, *inputs: Box) -> Box:
        given = inputs[0]
        box = given.through(self.function)
        if self.turns:
            values = torch.stack([box.lower, box.upper, *map(self.function, _nearest(self.turns, given))])
            box = Box.between(values.amin(0), values.amax(0))
        if self.exact:
            return box
        floor = LIBRARY_ERROR * (1 + given.magnitude) if self.cancels else UNDERFLOW
        return Box.between(
            box.lower.sub(box.lower.abs(), alpha=2 * LIBRARY_ERROR) - 2 * floor,
            box.upper.add(box.upper.abs(), alpha=2 * LIBRARY_ERROR) + 2 * floor,
        )

    def lines(self, *inputs: Box) -> Lines:
        """Of a chord, a tangent and a flat line, each shifted until it holds, the one that is closest in the middle.

        For ReLU that is CROWN's choice (Zhang et al. 2018).
        """
        given, output = inputs[0], self.interval(*inputs)
        step = given.radius / 64
        slopes = torch.cat(
            [self._slope(given.lower, given.upper), self._slope(given.centre - step, given.centre + step)]
        )
        shares = torch.linspace(0, 1, PIECES + 1 if self.curvature else 2, device=step.device)
        grid = given.lower.lerp(given.upper, shares.view(-1, *[1] * (step.ndim - 1)))
        points = torch.cat([grid, *_nearest(self.kinks, given)])
        gaps = self.function(points) - slopes[:, None] * points

        slack = rounding(8) * (slopes.abs().amax(0) * given.magnitude + output.magnitude) + UNDERFLOW
        if not self.exact:
            slack += 2 * LIBRARY_ERROR * (output.magnitude + self.cancels * (1 + given.magnitude))
        # Between two samples, a curve strays from their chord by at most this.
        sag = self.curvature / 8 * (2 * given.radius / PIECES + rounding() * given.magnitude).square()
        slopes = torch.cat([slopes, torch.zeros_like(step)])
        lows = torch.cat([gaps.amin(1) - slack - sag, output.lower - slack])
        highs = torch.cat([gaps.amax(1) + slack + sag, output.upper + slack])
        middle, near = slopes * given.centre, NEAR_TIE * output.radius + UNDERFLOW
        low_slope, low = _best(middle + lows, near, slopes, lows)
        high_slope, high = _best(-(middle + highs), near, slopes, highs)

        def pull(rows: Rows) -> list[Tensor]:
            return [(rows.positive * low_slope).addcmul_(rows.negative, high_slope)]

        return Lines(pull, low, high)

    def doubt(self, given: Box) -> Tensor:
        if self.curvature:
            return given.radius
        depths = (torch.minimum(kink - given.lower, given.upper - kink).relu() for kink in self.kinks)
        return sum(depths, torch.zeros_like(given.lower))

    def _slope(self, left: Tensor, right: Tensor) -> Tensor:
        return ((self.function(right) - self.function(left)) / (right - left)).nan_to_num(0, 0, 0)


def _best(merits: Tensor, near: Tensor, *candidates: Tensor) -> list[Tensor]:
    """Near ties are blended, so that a bound does not jump with the last bits, which differ between processors."""
    merits = merits.nan_to_num(-math.inf, -math.inf, -math.inf)
    weights = (1 + (merits - merits.amax(0)) / near).relu()
    weights = weights / weights.sum(0)
    return [(weights * each).masked_fill(weights == 0, 0).sum(0, keepdim=True) for each in candidates]


def _nearest(places: Sequence[float], box: Box) -> list[Tensor]:
    return [box.lower.clamp(min=place).minimum(box.upper) for place in places]


RELU = Curve(torch.relu, kinks=[0], exact=True)
SIGMOID = Curve(torch.sigmoid, curvature=0.097)
LOG_SIGMOID = Curve(F.logsigmoid, curvature=0.25, cancels=True)
CURVES = {
    "relu": RELU,
    "sigmoid": SIGMOID,
    "log_sigmoid_forward": LOG_SIGMOID,
    "tanh": Curve(torch.tanh, curvature=0.77, cancels=True),
    "hardsigmoid": Curve(F.hardsigmoid, kinks=[-3, 3], cancels=True),
    "hardswish": Curve(F.hardswish, kinks=[-3, 3], curvature=0.334, turns=[-1.5], cancels=True),
    "silu": Curve(F.silu, curvature=0.5, turns=[-1.2784645], cancels=True),
    "mish": Curve(F.mish, curvature=0.65, turns=[-1.1924312], cancels=True),
    "exp": Curve(torch.exp, curvature=math.inf),
    "log": Curve(torch.log, curvature=math.inf),
}


def clamp(low: float | None, high: float | None) -> Curve:
    return Curve(lambda x: x.clamp(low, high), kinks=[end for end in (low, high) if end is not None], exact=True)


def leaky_relu(slope: Tensor) -> Curve:
    return Curve(lambda x: torch.where(x > 0, x, slope * x), kinks=[0], turns=[0] if (slope < 0).any() else [])


def elu(alpha: float, scale: float, input_scale: float) -> Curve:
    if min(alpha, scale, input_scale) <= 0:
        raise ValueError("with a parameter that is not positive")
    return Curve(
        lambda x: torch.ops.aten.elu(x, alpha, scale, input_scale),
        kinks=[0],
        curvature=alpha * scale * input_scale**2,
        cancels=True,
    )


def gelu(approximate: str) -> Curve:
    turn = -0.7524614 if approximate == "tanh" else -0.7517915
    return Curve(lambda x: F.gelu(x, approximate=approximate), curvature=0.8, turns=[turn], cancels=True)


def softplus(beta: float, threshold: float) -> Curve:
    if beta <= 0 or threshold < 20:
        raise ValueError("with a negative beta, or with a threshold under 20, at which it jumps")
    return Curve(lambda x: F.softplus(x, beta, threshold), curvature=beta / 4, cancels=True)
