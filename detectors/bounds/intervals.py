"""Interval bound propagation: carries a box from the pixels to the outputs."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from oodarena.attacks.threats import Threat
from oodarena.detectors.bounds.affine import Scale, Weighted
from oodarena.detectors.bounds.box import Box, rounding
from oodarena.detectors.bounds.graph import Graph
from oodarena.detectors.bounds.reductions import Gather

Tighten = Callable[[int, dict[int, Box]], Box]
"""Given a step's place and the boxes up to and with its own, a box for it that is no wider."""


class Reach(NamedTuple):
    """For a step that is linear in the pixels, and is the first to mix them or comes before that."""

    scales: Tensor
    """How far each unit moves when the image moves by an L2 length of 1."""
    drift: Tensor
    """How far rounding can move each unit, for any image."""
    whole: Box
    """The units' range over all images."""
    mixed: bool


class Intervals:
    def __init__(self, graph: Graph, threat: Threat, device: torch.device) -> None:
        self.graph, self.device = graph, device
        self.is_round = threat.norm == "l2"
        # A little more than the referee admits.
        self.radius = threat.eps * (1 + 2e-5) + 1.25e-6

    def outputs(self, images: Tensor, tighten: Tighten | None = None) -> dict[str, Box]:
        boxes = {0: Box.between((images - self.radius).clamp_(min=0), (images + self.radius).clamp_(max=1))}
        centres = {0: images}
        for place, (operation, inputs, _) in enumerate(self.graph.steps[1:], start=1):
            boxes[place] = operation.interval(*(boxes[source] for source in inputs))
            if self.is_round and place in self.first_layers:
                centres[place], reach = operation.apply(centres[inputs[0]]), self.first_layers[place]
                radius = (self.radius * reach.scales + 2 * reach.drift) * (1 + rounding())
                if reach.mixed:
                    boxes[place] = boxes[place].within(Box.around(centres[place], radius))
            if tighten:
                boxes[place] = tighten(place, boxes)
            else:
                for source in self._finished[place]:
                    del boxes[source]
        return {name: boxes[place] for name, place in self.graph.outputs.items()}

    @cached_property
    def first_layers(self) -> dict[int, Reach]:
        """These see the L2 ball itself, and not only the cube around it."""
        zeros = torch.zeros(1, *self.graph.steps[0].shape, device=self.device)
        found = {0: Reach(zeros + 1, zeros, Box.between(zeros, zeros + 1), mixed=False)}
        for place, (operation, inputs, _) in enumerate(self.graph.steps):
            before = found.get(inputs[0]) if len(inputs) == 1 else None
            if before is None or before.mixed or not isinstance(operation, Weighted | Gather):
                continue
            if isinstance(operation, Gather):
                drift = operation.reach(before.drift)
            else:
                drift = operation.spread(before.drift + operation.slack * before.whole.magnitude)
            mixed = not isinstance(operation, Scale | Gather)
            found[place] = Reach(operation.reach(before.scales), drift, operation.interval(before.whole), mixed)
        return found

    @cached_property
    def _finished(self) -> list[list[int]]:
        """For each step, the boxes that no later one reads."""
        finished: list[list[int]] = [[] for _ in self.graph.steps]
        for place, readers in enumerate(self.graph.readers()):
            if place not in self.graph.outputs.values():
                finished[readers[-1]].append(place)
        return finished
