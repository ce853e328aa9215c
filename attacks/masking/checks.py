"""Signs that the attacks were misled, looked for on a few images that they left standing. docs/trust.md explains each.

Gains are measured in rank, the share of the other side's scores that lie lower, since that is what moves AUC.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import chain, zip_longest
from typing import NamedTuple

import torch
from torch import Tensor

from oodarena.attacks.losses import open_targets
from oodarena.attacks.masking.blind import blind
from oodarena.attacks.masking.inner import by_differences
from oodarena.attacks.masking.planted import ACCEPTED, planted
from oodarena.attacks.masking.registry import ESCALATIONS, FINDINGS
from oodarena.attacks.masking.straight_through import joined, unwrapped
from oodarena.attacks.masking.ways import Survey, Way, along, bypassed, gradient, own, scores_otherwise
from oodarena.attacks.objective import Worst
from oodarena.attacks.pgd import pgd
from oodarena.attacks.race.schedule import polish, race
from oodarena.attacks.search import Search
from oodarena.attacks.threats import PIXELS, Linf, unit_peak

DEAD_SHARE = 0.25
NUDGE, DIRECTIONS, LEAST_MATCH, STEADY = 1 / 64, 4, 0.85, 0.95
"""A nudge is in radii. The other two are cosines between lists of the score's changes."""
NEXT_POINT, LEAST_COSINE, LEAST_HARMLESS_COSINE, SMOOTHING_GAIN = 1 / 16, 0.7, 0.35, 0.015
CLIMB_STEPS, CLIMB_GAIN = 8, 0.02
BLIND_ROUNDS, WARY_BLIND_ROUNDS, BLACK_BOX_GAIN = 3, 40, 0.015
SQUARES = ("square", "square-short")
REJECTED_RANK = 0.95
PLANTED_BUDGETS = (10, 100)


def _descend(steps: int, size: float, search: Search) -> Worst:
    images = search.images
    return pgd(search.objective, search.threat, images, open_targets(images), images, steps, size)


UNBOUNDED_STAGES: tuple[Callable[[Search], Worst], ...] = (
    *(partial(_descend, *stage) for stage in ((6, 0.05), (20, 0.01), (60, 0.002), (60, 0.02))),
    partial(polish, steps=60),
)
"""Later ones run only while most images are still rejected. The last can wake a network whose units are all off."""


def rank(reference: Tensor, scores: Tensor) -> Tensor:
    """Ties count half, as in AUC."""
    scores = scores.to(reference).contiguous()
    return (torch.searchsorted(reference, scores) + torch.searchsorted(reference, scores, right=True)) / (
        2 * len(reference)
    )


class Report(NamedTuple):
    fired: list[str]
    remedy: str | None = None
    """The escalation to run next. Findings without one make the run untrusted."""


@dataclass(frozen=True)
class Checks:
    """Each finding has the method of its name, which says whether it fires."""

    search: Search
    """Its `start` is the worst that the attacks found."""
    scores: Tensor
    """Those of the `start`."""
    reference: Tensor
    """The other side's scores, in rising order."""
    weight: float = 1
    """The share of all images that these stand for."""
    slack: float = 0
    """What averaging leaves of a random detector's noise, which must not count as a gain."""
    tried: Mapping[str, Tensor] = field(default_factory=dict)
    """Each attack so far, with its scores on all images."""

    def report(self) -> Report:
        """Findings that only ask for an escalation come first, since the others need a gradient to follow."""
        asking = self._report([name for name, finding in FINDINGS.items() if not finding.lasts])
        return asking if asking.remedy else self._report([name for name, each in FINDINGS.items() if each.lasts])

    def random(self) -> bool:
        return self.search.noise_draws > 1

    def false_gradient(self) -> bool:
        return self._survey.adds(joined, own)

    def front_end(self) -> bool:
        return bypassed in self._survey.ways

    def flat(self) -> bool:
        at_start = [self._survey.gradients[way][len(self.scores) :] for way in self._survey.ways]
        return self._is_connected and all(map(_is_dead, at_start))

    def opaque(self) -> bool:
        return not self._is_connected and all(_is_dead(gradient(self.search, way, self._inside)) for way in self._ways)

    def mismatch(self) -> bool:
        """Along random directions, the score changes steadily and not as any way's gradient predicts."""
        if self.random():
            return False
        search, count = self.search, len(self.scores)
        noise = search.threat.noise_for(search.images, [seed + 2 for seed in search.seeds], DIRECTIONS)
        nudges = NUDGE * search.threat.eps * search.threat.direction(noise)
        centres = self._inside.repeat_interleave(DIRECTIONS, 0)

        def changes(scale: float) -> Tensor:
            up, down = (search.objective.score((centres + side * scale * nudges).clamp(0, 1)) for side in (1, -1))
            return (down - up).view(count, -1)

        def match(way: Way) -> Tensor:
            slope = self._inside_gradient(way).repeat_interleave(DIRECTIONS, 0)
            return _cosine((slope * nudges).sum(PIXELS).view(count, -1), seen)

        seen = changes(1)
        moves = seen.any(1)
        if not moves.any() or any(match(way)[moves].median() > LEAST_MATCH for way in (own, *self._ways)):
            return False
        return not self.opaque() and bool(_cosine(seen, changes(0.5))[moves].median() > STEADY)

    def rough(self) -> bool:
        """Some roughness is harmless, which shows in that smoothing it gains nothing."""
        is_harmless = "smoothed" in self.tried and self._lead(["smoothed"]) < SMOOTHING_GAIN
        least = LEAST_HARMLESS_COSINE if is_harmless else LEAST_COSINE
        search = self.search
        noise = search.threat.noise_for(search.images, [seed + 3 for seed in search.seeds])
        beside = (self._inside + NEXT_POINT * search.threat.eps * search.threat.direction(noise)).clamp(0, 1)

        def is_rough(way: Way) -> bool:
            here, there = self._inside_gradient(way).flatten(1), gradient(search, way, beside).flatten(1)
            return bool(_cosine(here, there)[here.any(1) & there.any(1)].mean() < least)

        return all(map(is_rough, self._ways))

    def stuck(self) -> bool:
        """No attack has moved these images at all, although a step along their gradient promises much."""
        search, threat = self.search, self.search.threat
        assert search.start is not None
        if self.random() or not (unmoved := (search.start == search.images).flatten(1).all(1)).any():
            return False
        slope = search.objective.slope(search.images, open_targets(search.images)).gradient
        ahead = threat.projection(search.images)(search.images + threat.eps * threat.direction(slope))
        promised = (slope * (threat.settled(search.images, ahead) - search.images)).sum(PIXELS)
        return self.weight * self._fall(self.scores, self.scores - unmoved * promised) > CLIMB_GAIN

    def climbing(self) -> bool:
        return any(self._gain(polish(along(self.search, way), CLIMB_STEPS).images) > CLIMB_GAIN for way in self._ways)

    def black_box(self) -> bool:
        if self._lead(SQUARES) > BLACK_BOX_GAIN:
            return True
        is_wary = not ESCALATIONS.keys().isdisjoint(self.tried)
        rounds = WARY_BLIND_ROUNDS // self.search.noise_draws if is_wary else BLIND_ROUNDS
        return self._gain(blind(along(self.search, own), rounds).images) > BLACK_BOX_GAIN

    def unbounded(self) -> bool:
        """With no limit on the radius, every image can become one of the other side."""
        assert self.search.start is not None
        allowed = max(len(self.scores) // 2, 1)
        points = self.search.start[self._rank(self.scores) > REJECTED_RANK]
        for stage in UNBOUNDED_STAGES:
            for way in self._ways:
                if len(points) <= allowed:
                    return False
                found = stage(replace(along(self.search, way), threat=Linf(1), images=points, start=points))
                points = found.images[self._rank(found.score) > REJECTED_RANK]
        return len(points) > allowed

    def planted(self) -> bool:
        if (search := planted(self.search)) is None:
            return False
        for budget in PLANTED_BUDGETS:
            for way in self._survey.ways if self._is_connected else (joined, bypassed):
                if race(replace(along(search, way), budget=budget)).score.median() <= ACCEPTED:
                    return False
        return True

    @cached_property
    def _survey(self) -> Survey:
        return Survey.of(self.search)

    @cached_property
    def _ways(self) -> list[Way]:
        measured = [partial(by_differences, bypass=bypass) for bypass in (False, True) if "differences" in self.tried]
        return [*self._survey.ways, *measured]

    @cached_property
    def _is_connected(self) -> bool:
        """Whether torch's arithmetic leads from the images to the score, however flat that is."""
        if any(each.any() for each in self._survey.gradients.values()):
            return True
        with torch.enable_grad():
            return bypassed(self.search.objective.detector)(
                self._inside[:2].clone().requires_grad_()
            ).score.requires_grad

    @cached_property
    def _inside(self) -> Tensor:
        """A random point of each ball that is clear of the box, so that no two pixels tie."""
        search = self.search
        offsets = (
            0.9 * search.threat.eps * search.threat.normalised(search.threat.noise_for(search.images, search.seeds))
        )
        return (1 - (1 - (search.images + offsets).abs()).abs()).clamp(0, 1)

    @cached_property
    def _inside_gradients(self) -> dict[Way, Tensor]:
        return {}

    def _inside_gradient(self, way: Way) -> Tensor:
        if way not in self._inside_gradients:
            self._inside_gradients[way] = gradient(self.search, way, self._inside)
        return self._inside_gradients[way]

    def _rank(self, scores: Tensor) -> Tensor:
        return rank(self.reference, scores)

    def _fall(self, before: Tensor, after: Tensor) -> float:
        return float((self._rank(before) - self._rank(after + self.slack)).clamp_min(0).mean())

    def _lead(self, attacks: Collection[str]) -> float:
        """What these attacks have gained over all others."""
        sides = [[scores for name, scores in self.tried.items() if (name in attacks) == side] for side in (False, True)]
        return self._fall(*(torch.stack(side).amin(0) for side in sides)) if all(sides) else 0

    def _gain(self, found: Tensor) -> float:
        return self.weight * self._fall(self.scores, along(self.search, own).objective.score(found))

    def _report(self, names: list[str]) -> Report:
        """Every finding's first remedy comes before any second one."""
        fired = [name for name in names if getattr(self, name.replace("-", "_"))()]
        in_order = chain(*zip_longest(*(FINDINGS[name].remedies for name in fired)))
        return Report(fired, next((name for name in in_order if name and self._could_help(name)), None))

    def _could_help(self, remedy: str) -> bool:
        if remedy in self.tried or (remedy == "averaged" and own not in self._survey.ways):
            return False
        stand_ins = {"transfer": self.search.surrogate, "unwrapped": unwrapped(self.search.objective.detector)}
        return remedy not in stand_ins or scores_otherwise(self.search, stand_ins[remedy])


def _is_dead(gradients: Tensor) -> bool:
    return bool((~gradients.flatten(1).any(1)).float().mean() >= DEAD_SHARE)


def _cosine(first: Tensor, second: Tensor) -> Tensor:
    first, second = (unit_peak(rows[:, :, None, None]).flatten(1) for rows in (first, second))
    return torch.cosine_similarity(first, second)
