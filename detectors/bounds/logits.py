"""Softmax and the scores made from it. They are built on differences of logits, which are bounded far more tightly."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from oodarena.detectors.bounds.affine import Dense, Scale, Sum
from oodarena.detectors.bounds.box import Box, rounding
from oodarena.detectors.bounds.curves import LOG_SIGMOID, SIGMOID, Curve
from oodarena.detectors.bounds.graph import Node, applied, rearranged, scaled
from oodarena.detectors.bounds.operation import Lines, Operation, Rows
from oodarena.detectors.bounds.reductions import LogSumExp, Maximum

MOST_PAIRED_CLASSES = 128
"""Beyond this, a row for every pair of classes would outweigh the network."""


class Differences(Operation):
    """z[plus] - z[minus], where z is the output of `head`."""

    def __init__(self, head: Dense, plus: Tensor, minus: Tensor) -> None:
        self.head, self.plus, self.minus = head, plus, minus
        self.widened = (head.weight[plus.flatten()] - head.weight[minus.flatten()]).abs() * (1 + 2 * head.slack)

    def apply(self, *inputs: Tensor) -> Tensor:
        logits = self.head.apply(*inputs)
        return logits[:, self.plus] - logits[:, self.minus]

    def interval(self, *inputs: Box) -> Box:
        given = inputs[0]
        radius = F.linear(given.radius, self.widened).view(-1, *self.plus.shape)
        return Box.around(self.apply(given.centre), radius + self._error(given))

    def lines(self, *inputs: Box) -> Lines:
        def pull(rows: Rows) -> list[Tensor]:
            flat = rows.whole.flatten(1)
            on_logits = flat.new_zeros(len(flat), len(self.head.weight))
            on_logits.index_add_(1, self.plus.flatten(), flat).index_add_(1, self.minus.flatten(), flat, alpha=-1)
            return [on_logits @ self.head.weight]

        offset, error = self.head.bias[self.plus] - self.head.bias[self.minus], self._error(inputs[0])
        return Lines(pull, offset - error, offset + error)

    def _error(self, given: Box) -> Tensor:
        """The detector rounds each logit apart, and then rounds its softmax at the size of the largest."""
        error = self.head.error(given)
        share = rounding(2 * len(self.head.weight)) / self.head.slack
        return error[:, self.plus] + error[:, self.minus] + 2 * share * error.amax(1).view(-1, 1, 1)


@dataclass
class UnpairedOdds(Operation):
    """`odds_against`, from bounds on single logits."""

    def apply(self, *inputs: Tensor) -> Tensor:
        return _others(inputs[0]) - inputs[0]

    def interval(self, *inputs: Box) -> Box:
        given = inputs[0]
        classes = given.lower.shape[1]
        error = rounding(4 * classes) * (given.magnitude.amax(1, keepdim=True) + math.log(classes) + 1)
        return Box.between(_others(given.lower) - given.upper - error, _others(given.upper) - given.lower + error)


def _others(logits: Tensor) -> Tensor:
    before = F.pad(logits.logcumsumexp(1)[:, :-1], (1, 0), value=-math.inf)
    after = F.pad(logits.flip(1).logcumsumexp(1).flip(1)[:, 1:], (0, 1), value=-math.inf)
    return torch.logaddexp(before, after)


def _differences(logits: Node, plus: Tensor, minus: Tensor) -> Node:
    plus, minus = torch.broadcast_tensors(plus, minus)
    if isinstance(logits.operation, Dense):
        return applied(Differences(logits.operation, plus, minus), *logits.inputs)
    identity = torch.eye(logits.shape[0], device=plus.device)
    return applied(Differences(Dense(identity, identity.new_zeros(len(identity))), plus, minus), logits)


def odds_against(logits: Node, classes: int) -> Node:
    """log((1 - p_k) / p_k) for each of the first `classes` outputs."""
    logits = logits.unshifted or logits
    if len(logits.shape) != 1 or logits.shape[0] < 2:
        raise ValueError("over anything but a row of two or more logits")
    if logits.shape[0] > MOST_PAIRED_CLASSES:
        return rearranged(applied(UnpairedOdds(), logits), lambda units: units[:, :classes])
    own, rank = (torch.arange(size, device=logits.sample.device) for size in (classes, logits.shape[0] - 1))
    rivals = rank[:, None] + (rank[:, None] >= own)
    return applied(LogSumExp(), _differences(logits, rivals, own))


def _of_odds(curve: Curve, logits: Node, size: float) -> Node:
    """The last step changes nothing. It allows for the detector's sum over classes, relative to `size` + |value|."""
    one, classes = logits.sample.new_ones(()), logits.shape[0]
    node = applied(curve, scaled(odds_against(logits, classes), -1))
    return applied(Scale(one, 0 * one, size * one, extra_roundings=classes), node)


def softmax(logits: Node) -> Node:
    return _of_odds(SIGMOID, logits, size=0)


def log_softmax(logits: Node) -> Node:
    node = _of_odds(LOG_SIGMOID, logits, size=1)
    node.unshifted = logits.unshifted or logits
    return node


def minimum(node: Node) -> Node:
    return scaled(applied(Maximum(), scaled(node, -1)), -1)


def msp_log_odds(logits: Node, classes: int) -> Node:
    return minimum(odds_against(logits, classes))


def reject_log_odds(logits: Node, classes: int) -> Node:
    """-logsumexp over real k of -logsumexp over reject v of z_v - z_k."""
    logits = logits.unshifted or logits
    if logits.shape[0] > MOST_PAIRED_CLASSES:
        reject = rearranged(logits, lambda units: units[:, classes:])
        real = rearranged(logits, lambda units: units[:, :classes])
        return applied(Sum(-1), applied(LogSumExp(), reject), applied(LogSumExp(), real))
    outputs = torch.arange(logits.shape[0], device=logits.sample.device)
    against = applied(LogSumExp(), _differences(logits, outputs[classes:, None], outputs[:classes]))
    return scaled(applied(LogSumExp(), scaled(against, -1)), -1)
