"""The OOD images that the detector accepts in the worst case, worst first."""

import csv
import io
from typing import NamedTuple, TypeVar

import numpy as np

from oodarena.attacks.corruptions import ORIGINS
from oodarena.stats.metrics import threshold
from oodarena.stats.units import units_of
from oodarena.store.record import CLEAN, WORST, Run, winners

T = TypeVar("T")
USUAL_LEVEL = 95
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


class Decision(NamedTuple):
    """One OOD image, with its scores in their own units."""

    ood_set: str
    file: str
    row: int
    """Its place among the set's stored images."""
    attack: str
    corruption: str
    """With its severity, where the worst case starts from one."""
    clean_score: float
    worst_score: float
    accepted_clean: bool
    accepted_worst: bool

    @property
    def cause(self) -> str:
        return self.attack + f" ({self.corruption})" * bool(self.corruption)


def deciding_threshold(run: Run) -> float:
    """The deployed threshold, or else the one that accepts 95% of the ID images."""
    if run.info.threshold is not None:
        return run.info.threshold
    return units_of(run.info.score).threshold(threshold(np.sort(run.id_scores), USUAL_LEVEL))


def worst_first(run: Run, most_per_set: int | None = None) -> list[Decision]:
    units, cut, found = units_of(run.info.score), deciding_threshold(run), []
    for name, group in run.ood.items():
        stored = np.stack([group.column(attack)["score"] for attack in (CLEAN, WORST)], axis=1)
        own, accepted = units.own(stored), ~units.rejects(stored, cut)
        attacks = np.array(list(group.columns))[winners(group.columns.values())]
        origins = group.column(WORST).get("origin", np.zeros(len(stored), int))
        for row in stored[:, 1].argsort(kind="stable")[:most_per_set].tolist():
            file = "" if group.names is None else str(group.names[row])
            corruption = "{} {}".format(*ORIGINS[origins[row]]) if origins[row] else ""
            decision = Decision(
                name, file, row, str(attacks[row]), corruption, *own[row].tolist(), *accepted[row].tolist()
            )
            found.append((stored[row, 1], decision))
    return [decision for _, decision in sorted(found, key=lambda pair: pair[0])]


def has_file_names(run: Run) -> bool:
    return any(group.names is not None for group in run.ood.values())


def fooled(run: Run) -> list[Decision]:
    return [decision for decision in worst_first(run) if decision.accepted_worst]


def fooled_csv(run: Run) -> str | None:
    """None if the images did not come from files."""
    if not has_file_names(run):
        return None
    text, cut = io.StringIO(), deciding_threshold(run)
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow([*Decision._fields[:-1], "threshold"])
    writer.writerows([*map(spreadsheet_text, decision[:-1]), cut] for decision in fooled(run))
    return text.getvalue()


def spreadsheet_text(value: T) -> T | str:
    """A quote keeps a spreadsheet from taking users' text for a formula."""
    return f"'{value}" if isinstance(value, str) and value.lstrip(" ").startswith(FORMULA_STARTS) else value
