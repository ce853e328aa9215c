"""Every figure of a run, computed from its per-image scores."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from oodarena.stats import estimates
from oodarena.stats.estimates import Estimate, Terms
from oodarena.stats.measures import Evidence, Measured
from oodarena.stats.names import ID_ATTACKED as ID_ATTACKED
from oodarena.stats.names import Metric, On
from oodarena.stats.units import units_of
from oodarena.store.record import ATTACKED_ID, AUTOATTACK, CERTIFIED, CLEAN, ID, MIXED, ROBUST_ID, WORST, Column, Run

BOTH_ATTACKED, ID_CERTIFIED, BOTH_CERTIFIED = "both-attacked", "id-certified", "both-certified"
SIDES = {
    ID_ATTACKED: (WORST, CLEAN),
    BOTH_ATTACKED: (WORST, WORST),
    ID_CERTIFIED: (CERTIFIED, CLEAN),
    BOTH_CERTIFIED: (CERTIFIED, CERTIFIED),
}
"""Columns in which the ID images move too, each with the state of the ID images and of the OOD images."""
BOUNDS = (CERTIFIED, ID_CERTIFIED, BOTH_CERTIFIED)
"""Columns that are proven, and that no attack found."""
ID_COLUMNS = {
    CLEAN: (ID, CLEAN, On.CLEAN_ID),
    ID_ATTACKED: (ATTACKED_ID, WORST, On.ATTACKED_ID),
    ID_CERTIFIED: (ATTACKED_ID, CERTIFIED, On.ATTACKED_ID),
    AUTOATTACK: (ROBUST_ID, WORST, On.MISLABELLED_ID),
}
"""The columns of the set `id`, each with its group of images, their state, and the kind of cell."""


class Cell(NamedTuple):
    ood_set: str
    attack: str
    metric: Metric

    def __str__(self) -> str:
        return f"{self.ood_set}/{self.attack}/{self.metric.name}"


class Mean(NamedTuple):
    """A figure's mean over OOD sets, in which each set counts the same. `mixed` pools their images instead."""

    ood_sets: tuple[str, ...]
    attack: str
    metric: Metric


class Figures:
    def __init__(self, run: Run) -> None:
        self.run = run
        self._columns: dict[tuple[str, str], Column] = {}
        self._measured: dict[Cell | Mean, Measured | None] = {}
        self._sorted_id = np.sort(run.id_scores)

    @cached_property
    def attacks(self) -> list[str]:
        ood, moved = self.run.ood.values(), self.run.groups.get(ATTACKED_ID)
        states = [*next(iter(ood)).columns, WORST, *[CERTIFIED] * all(group.bounds for group in ood)]
        id_states = [WORST, *[CERTIFIED] * bool(moved.bounds)] if moved else []
        return [*states, *(name for name, (ours, theirs) in SIDES.items() if ours in id_states and theirs in states)]

    def cells(self, metrics: Sequence[Metric]) -> Iterator[Cell]:
        """Every cell that may have a value."""
        for attack in ID_COLUMNS:
            yield from (Cell(ID, attack, metric) for metric in metrics)
        for ood_set in (*self.run.ood, MIXED):
            yield from (Cell(ood_set, attack, metric) for attack in self.attacks for metric in metrics)

    def estimate(self, cell: Cell | Mean) -> Estimate | None:
        """None where the run has no such figure."""
        found = self._measure(cell)
        return found.estimate if found else None

    def terms(self, cell: Cell | Mean) -> Terms | None:
        """None where there is no figure, or its metric has no paired test."""
        found = self._measure(cell)
        return found.terms() if found else None

    def _measure(self, cell: Cell | Mean) -> Measured | None:
        if cell not in self._measured:
            if isinstance(cell, Mean):
                self._measured[cell] = self._mean(cell)
            else:
                evidence = self._about_id(cell) if cell.ood_set == ID else self._about_ood(cell)
                self._measured[cell] = cell.metric.kind.measure(evidence) if evidence else None
        return self._measured[cell]

    def _mean(self, mean: Mean) -> Measured | None:
        found = (self._measure(Cell(name, mean.attack, mean.metric)) for name in mean.ood_sets)
        parts = [part for part in found if part]
        if len(parts) < len(mean.ood_sets):
            return None
        estimate, terms = estimates.over_sets([part.estimate for part in parts], [part.terms() for part in parts])
        return Measured(estimate, lambda: terms)

    def _column(self, group: str, attack: str) -> Column:
        if (group, attack) not in self._columns:
            self._columns[group, attack] = self.run.groups[group].column(attack)
        return self._columns[group, attack]

    def _evidence(self, cell: Cell, sets: list[Column], moved_id: Column | None = None) -> Evidence:
        info, ids = self.run.info, moved_id["score"] if moved_id else self.run.id_scores
        sorted_id = np.sort(ids) if moved_id else self._sorted_id
        return Evidence(sets, ids, sorted_id, cell.metric.level, units_of(info.score), info.threshold)

    def _about_id(self, cell: Cell) -> Evidence | None:
        if cell.attack not in ID_COLUMNS:
            return None
        group, state, place = ID_COLUMNS[cell.attack]
        if place not in cell.metric.kind.on or group not in self.run.groups:
            return None
        if state != CERTIFIED:
            return self._evidence(cell, [self._column(group, state)])
        bounds = self.run.groups[group].bounds
        return self._evidence(cell, [{"score": bounds["score"]}]) if bounds else None

    def _about_ood(self, cell: Cell) -> Evidence | None:
        names = [name for name in self.run.ood if cell.ood_set in (name, MIXED)]
        id_state, state = SIDES.get(cell.attack, (None, cell.attack))
        place = On.BOTH_SIDES if id_state else On.OOD
        if not names or cell.attack not in self.attacks or place not in cell.metric.kind.on:
            return None
        sets = [self._column(name, state) for name in names]
        return self._evidence(cell, sets, self._column(ATTACKED_ID, id_state) if id_state else None)
