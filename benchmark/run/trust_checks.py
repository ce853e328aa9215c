"""Cheap signs that a detector hides its gradients, looked for on a few images that the attacks left standing.

Changes are measured in rank, the share of ID images with a lower score, since that is what moves AUC.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from oodarena.attacks.losses import open_targets
from oodarena.attacks.masking.escalation import hardened
from oodarena.attacks.masking.straight_through import joined
from oodarena.attacks.pgd import pgd
from oodarena.attacks.race.schedule import polish
from oodarena.attacks.search import Search
from oodarena.attacks.square import square
from oodarena.attacks.threats import Linf, unit_peak
from oodarena.base.arrays import Array
from oodarena.run.measurement import Measurement
from oodarena.store.record import selection, worst_of

FINDINGS = {
    "random": "the score is random",
    "no-gradient": "the gradient is zero or not finite",
    "cut-gradient": "the gradient is cut on part of its way",
    "climbing": "the search was still climbing fast at its end",
    "black-box": "a black-box attack beats the white-box ones",
    "unbounded": "the score survives an unbounded attack",
}
BROKEN_RANK = 0.05
"""A set whose mean rank is this low has no robustness left to overstate."""
IMAGES_PER_PROBED, LEAST_PROBED, MOST_PROBED = 24, 2, 16
DEAD_SHARE = 0.25
CLIMB_STEPS, CLIMB_GAIN = 10, 0.03
BLACK_BOX_QUERIES, BLACK_BOX_GAIN = 40, 0.01
UNBOUNDED_STAGES = ((6, 0.05), (20, 0.01), (60, 0.002), (60, 0.02))
"""Steps and step size. Later stages are run only while most images are still rejected."""
REJECTED_RANK = 0.95


class Checks:
    def __init__(self, measurement: Measurement, escalations: Sequence[str]) -> None:
        self.measurement, self.escalations = measurement, escalations
        self.worst = {name: selection(measurement.worst(name)) for name in measurement.ood_names}
        # What averaging leaves of a random detector's noise must not count as progress.
        self.slack = 3 * measurement.referee.scorer.noise / math.sqrt(measurement.referee.draws)

    def rank(self, scores: Array | Tensor) -> Array:
        ids = self.measurement.id_scores
        ranks: Array = ids.searchsorted(scores.cpu().numpy() if isinstance(scores, Tensor) else scores) / len(ids)
        return ranks

    @property
    def is_broken(self) -> bool:
        return all(self.rank(scores).mean() <= BROKEN_RANK for scores in self.worst.values())

    def findings(self) -> list[str]:
        """What fires, as things stand after the escalations so far."""
        if self.is_broken:
            return []
        if self.measurement.referee.scorer.noise and not self.escalations:
            return ["random"]
        search, scores, standing_share = self._probe()
        if found := self._gradient_findings(search):
            return found

        def gain(found: Tensor) -> float:
            return standing_share * float(np.maximum(self.rank(scores) - self.rank(found + self.slack), 0).mean())

        fired = {
            "climbing": gain(search.objective.score(polish(search, CLIMB_STEPS).images)) > CLIMB_GAIN,
            "black-box": self._square_won() or gain(square(search, BLACK_BOX_QUERIES).score) > BLACK_BOX_GAIN,
            "unbounded": self._survives_unbounded(search, scores),
        }
        return [name for name, has_fired in fired.items() if has_fired]

    def _probe(self) -> tuple[Search, Array, float]:
        """A search on images that are still standing, taken from the sets in turn and starting at their worst."""
        measurement, referee = self.measurement, self.measurement.referee
        standing = {name: np.flatnonzero(self.rank(scores) > BROKEN_RANK) for name, scores in self.worst.items()}
        standing = {name: rows for name, rows in standing.items() if len(rows)}
        total = sum(map(len, self.worst.values()))
        wanted = min(max(total // IMAGES_PER_PROBED, LEAST_PROBED), MOST_PROBED)
        chosen = {name: rows[: math.ceil(wanted / len(standing))] for name, rows in standing.items()}
        searches = [measurement.search(name, "checks", rows) for name, rows in chosen.items()]
        starts = [measurement.worst_images(name, rows) for name, rows in chosen.items()]
        search = replace(
            searches[0],
            images=torch.cat([search.images for search in searches]),
            seeds=[seed for search in searches for seed in search.seeds],
            floor=None,
            start=referee.scorer.tensor(np.concatenate(starts)),
        )
        scores = np.concatenate([self.worst[name][rows] for name, rows in chosen.items()])
        return hardened(search) if self.escalations else search, scores, sum(map(len, standing.values())) / total

    def _gradient_findings(self, search: Search) -> list[str]:
        assert search.start is not None
        objective, targets = search.objective, open_targets(search.start)
        gradient = unit_peak(objective.slope(search.start, targets).gradient).flatten(1)
        if (gradient == 0).all(1).float().mean() >= DEAD_SHARE:
            return ["no-gradient"]
        if self.escalations:
            return []
        whole = unit_peak(
            replace(objective, detector=joined(objective.detector)).slope(search.start, targets).gradient
        ).flatten(1)
        return ["cut-gradient"] if whole.any() and torch.cosine_similarity(gradient, whole).mean() < 0.9 else []

    def _square_won(self) -> bool:
        measurement, gains = self.measurement, []
        for name in measurement.ood_names:
            columns = {attack: measurement.ledger.column(name, attack) for attack in measurement.attacks_on(name)}
            if not (squares := [columns.pop(name) for name in ("square", "square-short") if name in columns]):
                return False
            black_box = selection(worst_of(squares)) + self.slack
            gains.append(np.maximum(self.rank(selection(worst_of(list(columns.values())))) - self.rank(black_box), 0))
        return bool(np.concatenate(gains).mean() > BLACK_BOX_GAIN)

    def _survives_unbounded(self, search: Search, scores: Array) -> bool:
        assert search.start is not None
        rejected = self.rank(scores) > REJECTED_RANK
        points, allowed = search.start[torch.from_numpy(rejected)], max(len(scores) // 2, 1)
        for steps, size in UNBOUNDED_STAGES:
            if len(points) <= allowed:
                break
            found = pgd(search.objective, Linf(1), points, open_targets(points), points, steps, size)
            points = found.images[torch.from_numpy(self.rank(found.score) > REJECTED_RANK)]
        return len(points) > allowed
