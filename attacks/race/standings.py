"""One race on a batch of images: where each arm stands, what each image has spent, and which arms go on."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from oodarena.attacks.objective import Objective, Worst
from oodarena.attacks.race import DEFAULT_BUDGET
from oodarena.attacks.race.arms import Arms
from oodarena.attacks.race.opening import CAREFUL
from oodarena.attacks.race.rounds import Hope, Round
from oodarena.attacks.race.stakes import Stakes
from oodarena.attacks.search import Search

MOST_ERROR = 0.05
"""How far bfloat16 may miss an image's score, as a share of how far the arms have moved it."""


class Standings:
    def __init__(self, search: Search, objective: Objective, arms: Arms, rounds_kinks: bool) -> None:
        self.search, self.objective, self.arms, self.rounds_kinks = search, objective, arms, rounds_kinks
        self.stakes = Stakes(search)
        self.clean = objective.score(search.images)
        self.worst = Worst(search.images.clone(), self.clean.nan_to_num(torch.inf, torch.inf, -torch.inf))
        if search.start is not None:
            self.worst.consider(search.start, objective.score(search.start))
        self.alive = torch.ones_like(arms.targets, dtype=torch.bool)
        self.lowest = torch.full_like(arms.targets, torch.inf, dtype=self.clean.dtype)
        """The lowest score that each arm has seen since its first step."""
        self.swing = torch.zeros_like(self.clean)
        """How far any arm has been from the clean score, up or down."""
        self.spent = torch.zeros_like(arms.targets[:, 0])
        self.is_reduced = torch.full_like(self.alive[:, 0], objective.reduced)

    @property
    def gain(self) -> Tensor:
        return (self.clean - self.worst.score).nan_to_num(0)

    def run(self, rounds: Sequence[Round]) -> None:
        """Only between rounds does the host wait for the device."""
        for number, plan in enumerate(rounds):
            if not self.alive.any():
                return
            earlier = self.lowest.clone()
            self.advance(plan)
            if later := [each.steps for each in rounds[number + 1 :]]:
                if plan.hope:
                    self.alive &= self._are_worth(later[0], plan.hope, earlier)
                self.keep_affordable(later)

    def advance(self, plan: Round) -> None:
        # The careful arm's first gradient is that of the first arm.
        self.spent += self.alive.sum(1) * plan.steps - int(self.arms.is_primed)
        for reduced, wanted in ((False, ~self.is_reduced), (True, self.is_reduced.clone())):
            owners, lanes = (self.alive & wanted[:, None]).nonzero(as_tuple=True)
            if len(owners):
                found = self.arms.advance(
                    replace(self.objective, reduced=reduced), plan, self.rounds_kinks, owners, lanes
                )
                self._record(found, owners, lanes, reduced)
        self.arms.is_primed = False

    def _record(self, found: Worst, owners: Tensor, lanes: Tensor, reduced: bool) -> None:
        scores, places = torch.full_like(self.lowest, torch.inf), torch.zeros_like(self.arms.targets)
        scores[owners, lanes] = found.score.to(scores.dtype)
        places[owners, lanes] = torch.arange(len(owners), device=owners.device)
        swings = (scores - self.clean[:, None]).abs().nan_to_num(0, 0).amax(1)
        images = owners.unique_consecutive()
        if reduced:
            self._rescore(found, scores, places, images, torch.maximum(self.swing, swings))
            swings = (scores - self.clean[:, None]).abs().nan_to_num(0, 0).amax(1)
        else:
            lowest, leaders = scores.min(1)
            self._keep(images, found.images[places[images, leaders[images]]], lowest[images])
        self.swing, self.lowest = torch.maximum(self.swing, swings), torch.minimum(self.lowest, scores)

    def _rescore(self, found: Worst, scores: Tensor, places: Tensor, images: Tensor, swing: Tensor) -> None:
        """Score each image's best point in float32. Where bfloat16 was far off, all of them, and leave it for good."""
        claimed, leaders = scores[images].min(1)
        points = found.images[places[images, leaders]]
        exact = self.objective.score(points)
        is_run = self.alive[images, leaders]
        self._keep(images, points, exact.where(is_run, torch.inf))
        misled = images[~(is_run & ((claimed - exact).abs() <= MOST_ERROR * swing[images]))]
        if len(misled):
            self.is_reduced[misled] = False
            rows, lanes = self.alive[misled].nonzero(as_tuple=True)
            owners = misled[rows]
            points = found.images[places[owners, lanes]]
            again = Worst(points, self.objective.score(points).nan_to_num(torch.inf, torch.inf, -torch.inf))
            scores[misled] = self.lowest[misled] = torch.inf
            self._record(again, owners, lanes, False)

    def _keep(self, images: Tensor, points: Tensor, scores: Tensor) -> None:
        kept = Worst(self.worst.images[images], self.worst.score[images])
        kept.consider(points, scores)
        self.worst.images[images], self.worst.score[images] = kept.images, kept.score

    def _are_worth(self, steps: int, hope: Hope, earlier: Tensor) -> Tensor:
        """Which arms are expected to gain more than the price of the next round."""
        stakes, best, gain = self.stakes, self.worst.score[:, None], self.gain[:, None]
        standing = self.lowest.masked_fill(~self.alive, torch.inf)
        progress = torch.where(earlier.isfinite(), earlier - self.lowest, self.swing[:, None]).nan_to_num(0)
        patience = max(self.search.budget / DEFAULT_BUDGET, 1) ** 0.25
        hopes = patience * (hope.gain * gain + hope.progress * progress + hope.spread * (stakes.spread or gain))
        # Small steps are ahead at first on many a network, and must not end the other arms for that.
        lead, leaders = standing[:, :CAREFUL].min(1, keepdim=True)
        promised = torch.minimum(best, lead - hope.lead * hopes.gather(1, leaders))
        to_beat = promised.expand_as(standing).scatter(1, leaders, best)
        to_beat[:, CAREFUL] = best[:, 0]
        worthy = stakes.expected(to_beat, standing, hopes, gain) > stakes.price * steps
        worthy[:, CAREFUL] &= standing[:, CAREFUL] < lead[:, 0]
        return worthy

    def keep_affordable(self, steps: Sequence[int]) -> None:
        """The leader must be able to run all of these rounds. The others share half of what that leaves."""
        spare = self.search.budget - self.spent - sum(steps)
        width = torch.where(spare < 0, 0, 1 + spare // (2 * steps[0]))
        order = self.lowest.masked_fill(~self.alive, torch.inf).argsort(dim=1, stable=True).argsort(1)
        self.alive &= (order < width[:, None]) | (self.alive.sum(1) <= width)[:, None]
