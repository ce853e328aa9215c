"""Proven bounds on a detector's scores, with the costly ones spent only where they could change a figure."""

import math
from collections.abc import Callable

import numpy as np
import torch
from scipy.special import expit
from torch import Tensor

from oodarena.attacks.objective import Batcher
from oodarena.attacks.threats import Threat
from oodarena.base.arrays import Array
from oodarena.base.errors import InputError, OurFault
from oodarena.base.hardware import full_float32
from oodarena.detectors.bounds.box import UNDERFLOW, Box, rounding
from oodarena.detectors.bounds.detector import MSP, SCORE, graph_of
from oodarena.detectors.bounds.intervals import Intervals
from oodarena.detectors.bounds.tightening import Tightening
from oodarena.detectors.bounds.units import Unboundable
from oodarena.detectors.detector import Detector
from oodarena.detectors.scores.logit import msp_log_odds

VERSION = "1"
"""Raised whenever a bound changes, so that stored ones are worked out again."""
WORTHWHILE_MSP = 0.01
"""A gain in an image's MSP that is worth backward bounds even where its rank cannot change."""
CPU_ROOM, ACCELERATOR_ROOM = 1 << 19, 1 << 24
"""How many coefficients backward bounds work on at once. On a processor, more would fall out of the cache."""

Ends = dict[str, Tensor]
"""For each output, the end of its box that is asked for."""


class Certification:
    def __init__(self, detector: Detector, sample: Tensor, batcher: Batcher) -> None:
        self.detector, self.batcher = detector, batcher
        try:
            self.graph = graph_of(detector.forward, detector.score, sample)
        except Unboundable as cause:
            subject = "the detector" if detector.score == "own" else f"the score {detector.score} of this network"
            raise InputError(
                f"cannot certify {subject}: it uses {cause}, for which there is no bound. Drop --certify; "
                "docs/certified.md lists the layers and scores that have bounds"
            ) from None

    @torch.no_grad()
    def bounds(self, images: Tensor, threat: Threat, sorted_id_scores: Array, upper: bool = False) -> dict[str, Array]:
        """A lower bound on each image's score over its ball and an upper bound on its MSP; the reverse if `upper`."""
        with full_float32():
            clean = self._in_batches(self._clean, images)
            if threat.eps == 0:
                return _column(clean)
            intervals = Intervals(self.graph, threat, images.device)
            ends = self._in_batches(lambda batch: _ends(intervals.outputs(batch), upper), images)
            tightening = Tightening(intervals, CPU_ROOM if images.is_cpu else ACCELERATOR_ROOM)
            stakes = Stakes(sorted_id_scores, upper)
            for row in range(len(images)) if tightening.is_affordable else ():
                image, proven = images[row : row + 1], _row(ends, row)
                forecast = stakes.between(proven, _row(clean, row)) and tightening.forecast(image)
                if forecast and stakes.between(proven, _row(_ends(forecast, upper), 0)):
                    for name, end in _ends(tightening.outputs(image), upper).items():
                        ends[name][row] = (min if upper else max)(proven[name], float(end))
        return _column(self._checked(ends, clean, upper), -1 if upper else 1)

    def _in_batches(self, function: Callable[[Tensor], Ends], images: Tensor) -> Ends:
        parts = self.batcher.map(lambda rows: function(images[rows]), len(images))
        return {name: torch.cat([part[name].cpu() for part in parts]) for name in parts[0]}

    def _clean(self, images: Tensor) -> Ends:
        score, logits, classes = self.detector.forward(images)
        return {SCORE: score} if logits is None else {SCORE: score, MSP: msp_log_odds(logits, classes)}

    def _checked(self, ends: Ends, clean: Ends, upper: bool) -> Ends:
        sign = 1 if upper else -1
        ends = {name: ends.get(name, torch.full_like(value, sign * math.inf)) for name, value in clean.items()}
        if any((sign * (clean[name] - ends[name]) > 0).any() for name in ends):
            raise OurFault("a clean image's score lies outside its certified bound")
        return ends


class Stakes:
    """Whether a better bound on one image could change a figure."""

    def __init__(self, sorted_id_scores: Array, upper: bool) -> None:
        self.marks = sorted_id_scores
        if upper:
            # ID images are ranked against OOD scores, which are not known here and mostly lie above the ID ones.
            lowest, highest = np.nan_to_num(sorted_id_scores[[0, -1]].astype(np.float64))
            self.marks = np.concatenate([self.marks, np.linspace(highest, 3 * highest - 2 * lowest, 200)])

    def between(self, proven: dict[str, float], hoped: dict[str, float]) -> bool:
        low, high = sorted((proven[SCORE], hoped[SCORE]))
        if self.marks.searchsorted(low, "left") != self.marks.searchsorted(high, "right"):
            return True
        return MSP in proven and float(abs(expit(-proven[MSP]) - expit(-hoped[MSP]))) > WORTHWHILE_MSP


def _ends(boxes: dict[str, Box], upper: bool) -> Ends:
    nothing = math.inf if upper else -math.inf
    return {
        name: (box.upper if upper else box.lower).nan_to_num(nothing, nothing, nothing) for name, box in boxes.items()
    }


def _row(ends: Ends, row: int) -> dict[str, float]:
    return {name: float(end[row]) for name, end in ends.items()}


def _column(ends: Ends, rounded_up: int = 0) -> dict[str, Array]:
    column = {"score": ends[SCORE].numpy()}
    if MSP in ends:
        msp = (-ends[MSP]).sigmoid().float() * (1 + rounded_up * rounding()) + rounded_up * UNDERFLOW
        column["msp"] = msp.clamp(0, 1).numpy()
    return column
