"""Which units get backward bounds, and a cheap forecast of what those would give."""

from collections.abc import Callable
from functools import cached_property

import torch
from torch import Tensor

from oodarena.detectors.bounds.backward import Backward
from oodarena.detectors.bounds.box import Box
from oodarena.detectors.bounds.intervals import Intervals

WORK_PER_IMAGE = 40 * 10**9
"""In multiplications: about a second on one processor core."""
SAMPLED_UNITS = 4
FORECAST_SHARE = 1 / 8
OPTIMISM = 0.8

Narrow = Callable[[Backward, int, Tensor, dict[int, Box]], Box]


class Tightening:
    def __init__(self, intervals: Intervals, room: int) -> None:
        self.intervals, self.graph, self.room = intervals, intervals.graph, room
        self.readers = self.graph.readers()

    @property
    def is_affordable(self) -> bool:
        """Whether a forecast is only a small part of the work allowed for an image."""
        return SAMPLED_UNITS * sum(self._work_per_unit.values()) <= FORECAST_SHARE * WORK_PER_IMAGE

    def outputs(self, image: Tensor) -> dict[str, Box]:
        """Proven bounds for a batch of one image."""
        return self._sweep(image, Backward.box)

    def forecast(self, image: Tensor) -> dict[str, Box]:
        """A hopeful guess at `outputs`, which proves nothing.

        At each step it bounds a few units, and narrows the others' boxes about their clean values as much as those.
        """
        values = self.graph.values(image)

        def extrapolated(backward: Backward, place: int, units: Tensor, boxes: dict[int, Box]) -> Box:
            if len(units) <= SAMPLED_UNITS:
                return backward.box(place, units, boxes)
            lower, upper = boxes[place].lower.flatten()[units], boxes[place].upper.flatten()[units]
            clean = values[place].flatten()[units].clamp(lower, upper)
            some = (2 * torch.arange(SAMPLED_UNITS, device=units.device) + 1) * len(units) // (2 * SAMPLED_UNITS)
            sample = backward.box(place, units[some], boxes).within(Box.between(lower[some], upper[some]))
            share = OPTIMISM * (sample.upper - sample.lower).sum() / (upper - lower)[some].sum()
            return Box.between(clean.lerp(lower, share), clean.lerp(upper, share))

        return self._sweep(image, extrapolated)

    def _sweep(self, image: Tensor, narrow: Narrow) -> dict[str, Box]:
        backward, work_left = Backward(self.intervals, image, self.room), WORK_PER_IMAGE

        def tighten(place: int, boxes: dict[int, Box]) -> Box:
            nonlocal work_left
            box = boxes[place]
            if place not in self._work_per_unit:
                return box
            # Each step may spend an equal share of what is left, on its most doubtful units.
            share = work_left // sum(later >= place for later in self._work_per_unit)
            doubt = self._doubt(place, box).flatten()
            units = doubt.topk(min(int((doubt > 0).sum()), share // self._work_per_unit[place])).indices
            if not len(units):
                return box
            work_left -= len(units) * self._work_per_unit[place]
            narrowed = narrow(backward, place, units, boxes)
            lower = box.lower.flatten().scatter(0, units, narrowed.lower).view(box.lower.shape)
            upper = box.upper.flatten().scatter(0, units, narrowed.upper).view(box.upper.shape)
            return box.within(Box.between(lower, upper))

        return self.intervals.outputs(image, tighten)

    def _doubts(self, place: int, box: Box) -> list[Tensor]:
        asked = [self.graph.steps[reader].operation.doubt(box) for reader in self.readers[place]]
        return [doubt for doubt in asked if doubt is not None] + [box.radius] * (place in self.graph.outputs.values())

    def _doubt(self, place: int, box: Box) -> Tensor:
        return torch.stack(self._doubts(place, box)).amax(0).nan_to_num(0)

    @cached_property
    def _work_per_unit(self) -> dict[int, int]:
        """For the steps that are worth narrowing. The first layers' boxes are already exact."""
        found, work = {}, 0
        for place, step in enumerate(self.graph.steps):
            work += 2 * step.work
            nothing = torch.zeros(1, *step.shape, device=self.intervals.device)
            if place not in self.intervals.first_layers and self._doubts(place, Box.between(nothing, nothing)):
                found[place] = work
        return found
