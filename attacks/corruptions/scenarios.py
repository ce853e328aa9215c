"""Corrupted and compositional outliers (Chen et al. 2021)."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from oodarena.attacks.corruptions import CORRUPTIONS, ORIGINS, SEVERITIES
from oodarena.attacks.corruptions.applying import corrupted, each_corrupted
from oodarena.attacks.entry import Attack, Cost
from oodarena.attacks.losses import open_targets
from oodarena.attacks.objective import Worst
from oodarena.attacks.pgd import pgd
from oodarena.attacks.registry import CORRUPTION
from oodarena.attacks.scenario import Displaced, Scenario
from oodarena.attacks.search import Search
from oodarena.attacks.threats import PIXELS

VERSION = "1"
SCORING_PASSES = len(ORIGINS) // 3
ROUNDING_SLACK = 0.02 / 255
"""On average over an image. Another device may round a few values of a corrupted image the other way."""
HEATS = ((5, 1, 1.0), (2, 2, 0.5))
"""How many corruptions are still in the race, their steps, and the step size in radii."""


class Corrupted(Scenario):
    """Each outlier's worst of itself and all its corruptions."""

    has_origins = True

    def attacks(self, battery: dict[str, Attack], for_msp: bool) -> dict[str, Attack]:
        entry = Attack(self._worst, "the worst corruption", Cost(SCORING_PASSES), VERSION, needs="scores")
        return {CORRUPTION: entry} | ({f"{CORRUPTION}-msp": replace(entry, gives="msp")} if for_msp else {})

    def centres(self, images: Tensor, keys: Sequence[int], origins: Tensor | None) -> Tensor:
        return images if origins is None else each_corrupted(images, self._seeds(keys), origins)

    def admits(self, centres: Tensor, points: Tensor, origins: Tensor | None) -> Tensor:
        is_near = (self.threat.projection(centres)(points) - points).abs().mean(PIXELS) <= ROUNDING_SLACK
        return self.threat.admits(centres, points) | (is_near & (origins is not None and origins > 0))

    def _seeds(self, keys: Sequence[int]) -> list[int]:
        return [key + self.seed * len(ORIGINS) for key in keys]

    def _scores(self, search: Search) -> Tensor:
        """For each image and origin."""
        seeds = self._seeds(search.keys)
        scores = [search.objective.score(corrupted(search.images, seeds, origin)) for origin in range(len(ORIGINS))]
        return torch.stack(scores, 1).nan_to_num(torch.inf)

    def _worst(self, search: Search) -> Worst:
        score, origins = self._scores(search).min(1)
        return Displaced(self.centres(search.images, search.keys, origins), score, origins=origins)


class Compositional(Corrupted):
    """Every attack runs around the image, as under `ball`, and again around its most promising corruption."""

    def attacks(self, battery: dict[str, Attack], for_msp: bool) -> dict[str, Attack]:
        in_ball = Scenario.attacks(self, battery, for_msp)
        composed = {f"{name}+{CORRUPTION}": self._composed(attack) for name, attack in in_ball.items()}
        return super().attacks(battery, for_msp) | in_ball | composed

    def escalation(self, attack: Attack, origins: Tensor | None) -> Attack:
        def in_both_balls(search: Search) -> Worst:
            assert origins is not None
            centres = self.centres(search.images, search.keys, origins)
            near, far = search.run(attack).images, replace(search, images=centres).run(attack).images
            worst = Worst(near, near_score := search.objective.score(near))
            worst.consider(far, search.objective.score(far))
            return Displaced(worst.images, worst.score, origins=origins * (worst.score < near_score))

        return replace(attack, function=in_both_balls)

    def _composed(self, attack: Attack) -> Attack:
        choosing = SCORING_PASSES + sum(arms * steps for arms, steps, _ in HEATS)
        return replace(
            attack,
            function=partial(self._around_corruption, attack),
            cost=replace(attack.cost, passes=attack.cost.passes + choosing),
            version=f"{attack.version}.{VERSION}",
        )

    def _around_corruption(self, attack: Attack, search: Search) -> Worst:
        meter = search.objective.meter
        began = meter.gradients
        origins, start = self._most_promising(search)
        chosen, centres = meter.gradients, self.centres(search.images, search.keys, origins)
        worst = replace(search, images=centres, start=self.threat.projection(centres)(start)).run(attack)
        shares = torch.ones(len(centres)) if worst.spent is None else worst.spent.cpu().float()
        spent = (chosen - began) / len(centres) + (meter.gradients - chosen) * shares / shares.sum().clamp_min(1e-9)
        return Displaced(worst.images, worst.score, spent, origins=origins)

    def _most_promising(self, search: Search) -> tuple[Tensor, Tensor]:
        """The origins that do best after a few steps, and their points. Each kind enters at its worst severity."""
        score, severity = self._scores(search)[:, 1:].unflatten(1, (len(CORRUPTIONS), SEVERITIES)).min(2)
        origins = 1 + severity + SEVERITIES * torch.arange(len(CORRUPTIONS), device=score.device)
        rows, points = torch.arange(len(score), device=score.device)[:, None], None
        for arms, steps, size in HEATS:
            kept = score.argsort(dim=1, stable=True)[:, :arms]
            origins = origins[rows, kept]
            centres = torch.stack([self.centres(search.images, search.keys, each) for each in origins.T], 1).flatten(
                0, 1
            )
            start = centres if points is None else points[rows, kept].flatten(0, 1)
            found = pgd(
                search.objective, self.threat, centres, open_targets(centres), start, steps, size * self.threat.eps
            )
            score, points = found.score.view(-1, arms), found.images.unflatten(0, (-1, arms))
        assert points is not None
        best = (rows[:, 0], score.argmin(1))
        return origins[best], points[best]
