"""Every figure of a run, computed from its per-image scores."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from oodarena.base.arrays import Array
from oodarena.stats import estimates
from oodarena.stats.estimates import Estimate, Terms
from oodarena.stats.metrics import average_precision, threshold
from oodarena.stats.names import Metric
from oodarena.store.record import ATTACKED_ID, AUTOATTACK, CLEAN, ID, MIXED, ROBUST_ID, WORST, Column, Run

ID_ATTACKED, BOTH_ATTACKED = "id-attacked", "both-attacked"
SIDES = {ID_ATTACKED: CLEAN, BOTH_ATTACKED: WORST}
"""Columns in which the ID images are attacked, each with the state of the OOD images."""


class Cell(NamedTuple):
    ood_set: str
    attack: str
    metric: Metric

    def __str__(self) -> str:
        return f"{self.ood_set}/{self.attack}/{self.metric.name}"


class Figures:
    def __init__(self, run: Run) -> None:
        self.run = run
        self._columns: dict[tuple[str, str], Column] = {}
        self._estimates: dict[Cell, Estimate | None] = {}
        self._sorted_id = np.sort(run.id_scores)

    @property
    def attacks(self) -> list[str]:
        sides = list(SIDES) if ATTACKED_ID in self.run.groups else []
        return [*next(iter(self.run.ood.values())).columns, WORST, *sides]

    def cells(self, metrics: Sequence[Metric]) -> Iterator[Cell]:
        """Every cell that may have a value."""
        for attack in (CLEAN, ID_ATTACKED, AUTOATTACK):
            yield from (Cell(ID, attack, metric) for metric in metrics)
        for ood_set in (*self.run.ood, MIXED):
            yield from (Cell(ood_set, attack, metric) for attack in self.attacks for metric in metrics)

    def estimate(self, cell: Cell) -> Estimate | None:
        """None where the run has no such figure."""
        if cell not in self._estimates:
            self._estimates[cell] = self._about_id(cell) if cell.ood_set == ID else self._about_ood(cell)
        return self._estimates[cell]

    def terms(self, cell: Cell) -> Terms | None:
        """For a cell that has an estimate. None if its metric has no paired test."""
        metric, family = cell.metric, cell.metric.family
        columns = self._id_columns(cell.attack) if cell.ood_set == ID else self._ood_columns(cell)
        scores = [column["score"] for column in columns]
        if family == "acc":
            return estimates.mean_terms([100 * columns[0]["correct"].astype(float)], 100 / len(scores[0]))
        if family == "mmsp":
            return estimates.mean_terms([column["msp"] for column in columns])
        if family == "auc":
            return estimates.auc_terms(self._id_side(cell.attack), scores)
        if family in ("tprN", "fprN-id-positive", "false-alarmsN"):
            return estimates.beyond_terms(self.run.id_scores, scores, metric.level)
        if family == "fprN-ood-positive":
            return estimates.beyond_terms(-np.concatenate(scores), [-self.run.id_scores], metric.level)
        return None

    def _column(self, group: str, attack: str) -> Column:
        if (group, attack) not in self._columns:
            self._columns[group, attack] = self.run.groups[group].column(attack)
        return self._columns[group, attack]

    def _id_side(self, attack: str) -> Array:
        return self._column(ATTACKED_ID, WORST)["score"] if attack in SIDES else self.run.id_scores

    def _id_columns(self, attack: str) -> list[Column]:
        group = {CLEAN: ID, ID_ATTACKED: ATTACKED_ID, AUTOATTACK: ROBUST_ID}.get(attack, "")
        return [self._column(group, WORST)] if group in self.run.groups else []

    def _ood_columns(self, cell: Cell) -> list[Column]:
        names = [name for name in self.run.ood if cell.ood_set in (name, MIXED)]
        return (
            [self._column(name, SIDES.get(cell.attack, cell.attack)) for name in names]
            if cell.attack in self.attacks
            else []
        )

    def _about_id(self, cell: Cell) -> Estimate | None:
        columns, family = self._id_columns(cell.attack), cell.metric.family
        if not columns:
            return None
        scores = columns[0]["score"]
        if family == "acc" and "correct" in columns[0]:
            return estimates.bounded_mean([columns[0]["correct"]]).scaled(100)
        if family == "thresholdN" and cell.attack == CLEAN:
            return Estimate(
                in_own_units(self.run.info.score, threshold(self._sorted_id, cell.metric.level)), len(scores)
            )
        if family == "false-alarmsN" and cell.attack == ID_ATTACKED:
            return estimates.share_beyond(self._sorted_id, [np.sort(scores)], cell.metric.level)
        return _mean_of(columns, family) if family == "mmsp" or cell.attack != CLEAN else None

    def _about_ood(self, cell: Cell) -> Estimate | None:
        columns, family, level = self._ood_columns(cell), cell.metric.family, cell.metric.level
        if not columns or (cell.attack in SIDES and family != "auc"):
            return None
        if family in ("mmsp", "gradients"):
            return _mean_of(columns, family)
        sets = [np.sort(column["score"]) for column in columns]
        if family == "auc":
            return estimates.auc_estimate(
                np.sort(self._id_side(cell.attack)) if cell.attack in SIDES else self._sorted_id, sets
            )
        if family in ("tprN", "fprN-id-positive"):
            rejected = estimates.share_beyond(self._sorted_id, sets, level)
            return rejected if family == "tprN" else rejected.complement()
        if family not in ("fprN-ood-positive", "aupr-out", "aupr-in"):
            return None
        pooled = np.sort(np.concatenate(sets))
        if family == "fprN-ood-positive":
            return estimates.share_beyond(-pooled[::-1], [-self._sorted_id[::-1]], level).complement()
        pair = (self._sorted_id, pooled) if family == "aupr-out" else (-pooled[::-1], -self._sorted_id[::-1])
        return Estimate(average_precision(*pair), len(pooled))


def _mean_of(columns: list[Column], quantity: str) -> Estimate | None:
    if quantity not in ("mmsp", "gradients") or (quantity == "mmsp" and "msp" not in columns[0]):
        return None
    if quantity == "mmsp":
        return estimates.bounded_mean([column["msp"] for column in columns])
    spent = np.concatenate([column["gradients"] for column in columns])
    return Estimate(float(spent.mean(dtype=np.float64)), len(spent))


def in_own_units(score: str, value: float) -> float:
    """Probability scores are stored as log-odds."""
    return float(expit(-value) if score == "msp" else expit(value) if score == "reject" else value)


def rejection_rule(score: str) -> str:
    return {"msp": "MSP is below", "reject": "the reject mass is above"}.get(score, "the score is above")
