"""One function for each metric, from a cell's scores to its figure. `names.KINDS` registers them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from oodarena.base.arrays import Array
from oodarena.stats import estimates
from oodarena.stats.estimates import Estimate, Terms
from oodarena.stats.metrics import average_precision
from oodarena.stats.units import ScoreUnits
from oodarena.store.record import Column


@dataclass(frozen=True)
class Evidence:
    """What one cell is computed from."""

    sets: list[Column]
    """The images that the cell is about, set by set."""
    id_scores: Array
    """The ID images that they are held against."""
    sorted_id: Array
    level: float
    units: ScoreUnits
    threshold: float | None
    """The deployed one, in the score's own units."""

    def each(self, quantity: str) -> list[Array]:
        """Empty unless every set has it."""
        return [column[quantity] for column in self.sets] if all(quantity in column for column in self.sets) else []

    @property
    def sorted_sets(self) -> list[Array]:
        return [np.sort(scores) for scores in self.each("score")]

    @property
    def pooled(self) -> Array:
        return np.concatenate(self.each("score"))


class Measured(NamedTuple):
    estimate: Estimate
    terms: Callable[[], Terms | None] = lambda: None
    """For a paired test, worked out only when one is made."""


def _share(flags: list[Array]) -> Measured:
    step = 100 / sum(map(len, flags))
    return Measured(
        estimates.bounded_mean(flags).scaled(100),
        lambda: estimates.mean_terms([100 * each.astype(float) for each in flags], step),
    )


def accuracy(cell: Evidence) -> Measured | None:
    correct = cell.each("correct")
    if labelled := cell.each("labelled"):
        correct = [flags[kept] for flags, kept in zip(correct, labelled, strict=False) if kept.any()]
    return _share(correct) if correct else None


def auc(cell: Evidence) -> Measured:
    return Measured(
        estimates.auc_estimate(cell.sorted_id, cell.sorted_sets),
        lambda: estimates.auc_terms(cell.id_scores, cell.each("score")),
    )


def rejected_at_level(cell: Evidence) -> Measured:
    return Measured(
        estimates.share_beyond(cell.sorted_id, cell.sorted_sets, cell.level),
        lambda: estimates.beyond_terms(cell.id_scores, cell.each("score"), cell.level),
    )


def accepted_at_level(cell: Evidence) -> Measured:
    rejected, terms = rejected_at_level(cell)
    return Measured(rejected.complement(), terms)


def rejected_at_threshold(cell: Evidence) -> Measured | None:
    if cell.threshold is None:
        return None
    return _share([cell.units.rejects(scores, cell.threshold) for scores in cell.each("score")])


def id_rejected_at_ood_level(cell: Evidence) -> Measured:
    def terms() -> Terms:
        swapped = estimates.beyond_terms(-cell.pooled, [-cell.id_scores], cell.level)
        return replace(swapped, samples=swapped.samples[::-1])

    accepted = estimates.share_beyond(np.sort(-cell.pooled), [-cell.sorted_id[::-1]], cell.level)
    return Measured(accepted.complement(), terms)


def mmsp(cell: Evidence) -> Measured | None:
    msp = cell.each("msp")
    return Measured(estimates.bounded_mean(msp), lambda: estimates.mean_terms(msp)) if msp else None


def aupr_out(cell: Evidence) -> Measured:
    return Measured(Estimate(average_precision(cell.sorted_id, np.sort(cell.pooled)), len(cell.pooled)))


def aupr_in(cell: Evidence) -> Measured:
    return Measured(Estimate(average_precision(np.sort(-cell.pooled), -cell.sorted_id[::-1]), len(cell.pooled)))


def threshold(cell: Evidence) -> Measured:
    lenient, cut, strict = map(cell.units.threshold, estimates.thresholds(cell.sorted_id, cell.level))
    return Measured(Estimate(cut, len(cell.sorted_id), min(lenient, strict), max(lenient, strict)))


def gradients(cell: Evidence) -> Measured | None:
    if not (counts := cell.each("gradients")):
        return None
    spent = np.concatenate(counts)
    return Measured(Estimate(float(spent.mean(dtype=np.float64)), len(spent)))
