"""Which units get backward bounds, and a cheap forecast of what those would give."""

from collections.abc import Callable
from functools import cached_property

import torch
from torch import Tensor

from oodarena.detectors.bounds.backward import Backward
from oodarena.detectors.bounds.box import Box
from oodarena.detectors.bounds.intervals import Intervals

WORK_PER_IMAGE = 100 * 10**9
"""In multiplications: about two seconds on one processor core."""
FORECAST_SHARE = 1 / 20
SAMPLED_UNITS = 4
OPTIMISM = 0.9
HOPELESS_RADIUS = 6
"""In multiples of a convolution's mean clean value. From there on, boxes grow about fivefold with each layer."""

Narrow = Callable[[Backward, int, Tensor, dict[int, Box]], Box]
"""Given a step's place and some of its units, its box with those narrowed."""


class Hopeless(Exception):
    pass


class Tightening:
    def __init__(self, intervals: Intervals, room: int) -> None:
        """`room` is about how many numbers to work on at once."""
        self.intervals, self.graph, self.room = intervals, intervals.graph, room
        self.readers = self.graph.readers()
        self.up = torch.ones(1, device=intervals.device)

    @property
    def is_affordable(self) -> bool:
        """Whether a forecast is only a small part of the work allowed for an image."""
        return SAMPLED_UNITS * sum(self._work_per_unit.values()) <= FORECAST_SHARE * WORK_PER_IMAGE

    def outputs(self, image: Tensor) -> dict[str, Box]:
        """Proven bounds for a batch of one image."""

        def proven(backward: Backward, place: int, units: Tensor, boxes: dict[int, Box]) -> Box:
            # Upper ends first, since a ReLU that is off needs no lower one.
            box = _narrowed(boxes[place], units, upper=-backward.lowest(place, units, -self.up, boxes))
            units = units[self._doubt(place, box)[units] > 0]
            return _narrowed(box, units, lower=backward.lowest(place, units, self.up, boxes))

        return self._sweep(image, proven)

    def forecast(self, image: Tensor) -> dict[str, Box] | None:
        """A hopeful guess at `outputs`, which proves nothing; or None as soon as there is no hope.

        At each step it bounds a few units, and narrows the others' boxes about their clean values as much as those.
        """
        values = self.graph.values(image)

        def extrapolated(backward: Backward, place: int, units: Tensor, boxes: dict[int, Box]) -> Box:
            box, count = boxes[place], min(SAMPLED_UNITS, len(units))
            some = units[(2 * torch.arange(count, device=units.device) + 1) * len(units) // (2 * count)]
            signs = torch.cat([self.up, -self.up]).repeat_interleave(count)
            sampled = _narrowed(box, some, *(signs * backward.lowest(place, some.repeat(2), signs, boxes)).view(2, -1))
            if count == len(units):
                return sampled
            radius, is_convolved = sampled.radius.flatten()[some].mean(), values[place].ndim == 4
            if is_convolved and radius > HOPELESS_RADIUS * values[place].abs().mean():
                raise Hopeless
            share = OPTIMISM * radius / box.radius.flatten()[some].mean()
            clean = values[place].clamp(box.lower, box.upper)
            return _narrowed(box, units, *(clean.lerp(end, share).flatten()[units] for end in (box.lower, box.upper)))

        try:
            return self._sweep(image, extrapolated)
        except Hopeless:
            return None

    def _sweep(self, image: Tensor, narrow: Narrow) -> dict[str, Box]:
        backward, work_left = Backward(self.intervals, image, self._scratch), WORK_PER_IMAGE

        def tighten(place: int, boxes: dict[int, Box]) -> Box:
            nonlocal work_left
            if place not in self._work_per_unit:
                return boxes[place]
            # Early steps come first, since every later bound rests on theirs; but each later one is left a little.
            kept = 4 * SAMPLED_UNITS * sum(work for later, work in self._work_per_unit.items() if later > place)
            doubt = self._doubt(place, boxes[place])
            count = min(int((doubt > 0).sum()), (work_left - kept) // self._work_per_unit[place])
            if count <= 0:
                return boxes[place]
            work_left -= count * self._work_per_unit[place]
            return narrow(backward, place, doubt.topk(count).indices, boxes)

        return self.intervals.outputs(image, tighten)

    def _doubts(self, place: int, box: Box) -> list[Tensor]:
        asked = [self.graph.steps[reader].operation.doubt(box) for reader in self.readers[place]]
        return [doubt for doubt in asked if doubt is not None] + [box.radius] * (place in self.graph.outputs.values())

    def _doubt(self, place: int, box: Box) -> Tensor:
        return torch.stack(self._doubts(place, box)).amax(0).nan_to_num(0).flatten()

    @cached_property
    def _scratch(self) -> Tensor:
        return self.up.new_empty(2, max(self.room, *(step.shape.numel() for step in self.graph.steps)))

    @cached_property
    def _work_per_unit(self) -> dict[int, int]:
        """For the steps that are worth narrowing. The first layers' boxes are already exact."""
        found, work = {}, 0
        for place, step in enumerate(self.graph.steps):
            work += 2 * step.work
            nothing = self.up.new_zeros(1, *step.shape)
            if place not in self.intervals.first_layers and self._doubts(place, Box.between(nothing, nothing)):
                found[place] = work
        return found


def _narrowed(box: Box, units: Tensor, lower: Tensor | None = None, upper: Tensor | None = None) -> Box:
    def placed(old: Tensor, new: Tensor | None) -> Tensor:
        return old if new is None else old.flatten().scatter(0, units, new).view(old.shape)

    return box.within(Box.between(placed(box.lower, lower), placed(box.upper, upper)))
