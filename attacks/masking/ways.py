"""Ways to a gradient. Each wraps a detector, and leaves its scores as they are."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from oodarena.attacks.losses import Output, open_targets
from oodarena.attacks.masking.likeness import joined_to
from oodarena.attacks.masking.straight_through import Forward, joined
from oodarena.attacks.search import Search
from oodarena.attacks.threats import PIXELS, Threat, unit_peak

Way = Callable[[Forward], Forward]
MOST_SHORTFALL = 0.02
"""Two gradients are the same if a step along one gains all but this share of what the other promises."""
JITTER, JITTER_PAIRS = 0.25, 2
"""In radii."""


def own(detector: Forward) -> Forward:
    return detector


bypassed: Way = partial(joined, bypass=True)


def along(search: Search, way: Way) -> Search:
    """The search by that way, with a random detector's draws averaged."""
    objective = replace(search.objective, detector=way(search.objective.detector), draws=search.noise_draws)
    return replace(search, objective=objective, guide=search.guide and way(search.guide))


def _same_draw(device: torch.device) -> AbstractContextManager[None]:
    """Within it a random detector makes the draw that it made the last time."""
    return torch.random.fork_rng([] if device.type == "cpu" else [device], device_type=device.type)


def gradient(search: Search, way: Way, points: Tensor) -> Tensor:
    """Downhill, with a largest entry of 1."""
    objective = replace(search.objective, detector=way(search.objective.detector), reduced=False)
    with _same_draw(points.device):
        return unit_peak(objective.slope(points, open_targets(points)).gradient)


def scores_otherwise(search: Search, other: Forward | None) -> bool:
    """Whether `other` is more than the detector over again."""

    def scores(detector: Forward) -> Tensor:
        with _same_draw(search.images.device):
            return replace(search.objective, detector=detector).score(search.images)

    return other is not None and not torch.allclose(scores(other), scores(search.objective.detector), 1e-4, 1e-5)


def random_points(search: Search) -> Tensor:
    return search.threat.random_start(search.images, search.threat.noise_for(search.images, search.seeds))


@dataclass(frozen=True)
class Survey:
    """Each way's gradient at the same points."""

    threat: Threat
    gradients: dict[Way, Tensor]

    @classmethod
    def of(cls, search: Search) -> "Survey":
        """At a random point of each ball, and then where each search starts."""
        points = torch.cat([random_points(search), search.images if search.start is None else search.start])
        return cls(search.threat, {way: gradient(search, way, points) for way in (own, joined, bypassed)})

    def adds(self, way: Way, known: Way) -> bool:
        """Whether `way` points where `known` does not."""
        new, old = self.gradients[way], self.gradients[known]
        promised, gained = ((new * self.threat.direction(each)).sum(PIXELS) for each in (new, old))
        return bool((1 - gained / promised).nanmean() > MOST_SHORTFALL)

    @property
    def ways(self) -> list[Way]:
        """Those worth following: the detector's own unless its arithmetic belies it, and the bypass if that differs."""
        first = joined if self.adds(joined, own) else own
        return [first, bypassed] if self.adds(bypassed, first) else [first]


def jittered(search: Search, way: Way) -> Way:
    """The mean of that way's gradients at a few points nearby."""
    noise = search.threat.noise_for(search.images[:1], [search.common_seed], JITTER_PAIRS)
    offsets = JITTER * search.threat.eps * search.threat.normalised(torch.cat([noise, -noise]))

    def wrap(detector: Forward) -> Forward:
        inner = way(detector)

        def forward(images: Tensor) -> Output:
            exact, one = inner(images.detach()), images.new_ones(())
            if not images.requires_grad:
                return exact
            nearby = [inner(joined_to(images, (images + offset).clamp(0, 1), one)) for offset in offsets]
            score = joined_to(torch.stack([each.score for each in nearby]).mean(0), exact.score, one)
            if exact.logits is None:
                return Output(score)
            logits = torch.stack([each.logits for each in nearby if each.logits is not None]).mean(0)
            return Output(score, joined_to(logits, exact.logits, one), exact.classes)

        return forward

    return wrap
