"""What an image's score is worth to the figures, and so whether another gradient is worth its price."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from oodarena.attacks.race import DEFAULT_BUDGET
from oodarena.attacks.search import Search

PRICE = 0.04
"""At the default budget, a gradient must be expected to lower the image's rank by this many points in a hundred."""
MSP_ONLY_PRICE = 4 * PRICE
MSP_POINTS, THRESHOLD_POINTS, SPREAD_POINTS = 30, 10, 10
"""Beside the 100 points of rank: for all of MSP's range, for the threshold of TPR-95, and for each `spread`."""
USUAL_MSP_SPREAD = 3
LUCK = ((1, 0.75), (3, 0.23), (9, 0.02))
"""Multiples of an arm's hope, and the chance of each. A rugged detector gives way in rare large steps."""


@dataclass(frozen=True)
class Stakes:
    search: Search

    @property
    def is_for_msp_alone(self) -> bool:
        return self.search.score_is_msp and self.search.id_scores is None

    @property
    def price(self) -> float:
        return (MSP_ONLY_PRICE if self.is_for_msp_alone else PRICE) * min(DEFAULT_BUDGET / self.search.budget, 1)

    @property
    def spread(self) -> float:
        spread = USUAL_MSP_SPREAD if self.is_for_msp_alone else self.search.spread
        return spread if math.isfinite(spread) else 0

    def worth(self, scores: Tensor, gain: Tensor) -> Tensor:
        """Points, of which only differences count. `scores` has a row for each image, and `gain` one column."""
        search = self.search
        if search.floor is not None:
            scores = torch.maximum(scores, search.floor[:, None])
        scores = scores.clamp_min(search.enough)
        if self.is_for_msp_alone:
            return 100 * scores.sigmoid()
        points = MSP_POINTS * scores.sigmoid() if search.score_is_msp else torch.zeros_like(scores)
        if search.id_scores is not None:
            known = search.id_scores.to(scores.dtype).contiguous()
            ranks = (torch.searchsorted(known, scores) + torch.searchsorted(known, scores, right=True)) / len(known) / 2
            points = points + 100 * ranks + THRESHOLD_POINTS * (ranks > 0.95)
            if search.enough > -math.inf:
                return points
        # Where the ID scores do not tell all that is at stake, any progress counts.
        if self.spread and search.id_scores is not None:
            return points + SPREAD_POINTS * scores / self.spread
        return points + 100 * scores / gain.clamp_min(1e-6 * self.spread + 1e-20)

    def expected(self, to_beat: Tensor, scores: Tensor, hope: Tensor, gain: Tensor) -> Tensor:
        """The points by which arms that stand at `scores` are expected to end below `to_beat`."""
        bar = self.worth(to_beat, gain)
        ends = (chance * (bar - self.worth(scores - luck * hope, gain)).clamp_min(0) for luck, chance in LUCK)
        return torch.stack(list(ends)).sum(0)
