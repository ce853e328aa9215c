"""The release gate: a run against a baseline and against floors, cell by cell."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from scipy.special import ndtri

from oodarena.base.errors import require
from oodarena.stats.estimates import z_score
from oodarena.stats.figures import ID_ATTACKED, Cell, Figures
from oodarena.stats.names import parse_metric
from oodarena.store.identity import differences, on_common_images
from oodarena.store.record import CLEAN, ID, MIXED, WORST, Run

GATED_METRICS = ("acc", "auc", "tpr95", "mmsp", "false-alarms95")
HEADLINE = Cell(MIXED, WORST, parse_metric("auc"))
HEADLINE_ALPHA, OTHER_ALPHA = 0.025, 0.015
"""The chance of failing an unchanged detector, in the headline cell and in all others together."""
NEGLIGIBLE = {"mmsp": 0.005}
NEGLIGIBLE_POINTS = 0.5


@dataclass(frozen=True)
class Outcome:
    cell: str
    passed: bool
    reason: str = ""
    value: float = math.nan
    reference: float = math.nan


def trust_outcome(run: Run, role: str) -> Outcome:
    trust = run.info.trust
    return Outcome(f"{role}/trust", trust.verdict != "untrusted", "; ".join([trust.verdict, *trust.unresolved]))


def against_baseline(run: Run, baseline: Run) -> Iterator[Outcome]:
    yield trust_outcome(baseline, "baseline")
    differing = differences([baseline, run])
    yield Outcome("protocol", not differing, f"differs in {'; '.join(differing.values())}" if differing else "the same")
    if differing:
        return
    for name, group in baseline.groups.items():
        if name in run.groups and len(run.groups[name].hashes) < len(group.hashes):
            yield Outcome(f"{name}/images", False, "missing images", len(run.groups[name].hashes), len(group.hashes))

    old, new = map(Figures, on_common_images([baseline, run]))
    # Escalations depend on the detector, so their columns come and go. What they find is in `worst`.
    cells = [
        cell
        for cell in old.cells([parse_metric(name) for name in GATED_METRICS])
        if old.estimate(cell)
        and cell.attack not in baseline.info.trust.escalations
        and (cell.ood_set, cell.metric.name) != (ID, "mmsp")
    ]
    for cell in cells:
        alpha = HEADLINE_ALPHA if cell == HEADLINE else OTHER_ALPHA / len(cells)
        yield _compared(cell, old, new, -float(ndtri(alpha)))


def _compared(cell: Cell, old: Figures, new: Figures, critical_z: float) -> Outcome:
    before, after = old.estimate(cell), new.estimate(cell)
    assert before
    if after is None:
        return Outcome(str(cell), False, "missing", reference=before.value)
    loss = cell.metric.kind.better * (before.value - after.value)
    if loss <= NEGLIGIBLE.get(cell.metric.name, NEGLIGIBLE_POINTS):
        return Outcome(str(cell), True, "", after.value, before.value)
    terms = old.terms(cell), new.terms(cell)
    assert terms[0] and terms[1]
    is_noise = z_score(loss, terms[0], terms[1]) <= critical_z
    reason = f"worse by {cell.metric.format(loss)}, {'within' if is_noise else 'beyond'} noise"
    return Outcome(str(cell), is_noise, reason, after.value, before.value)


def against_floors(run: Run, floors: Mapping[str, float]) -> Iterator[Outcome]:
    """Where lower is better, the limit is a ceiling."""
    figures = Figures(run)
    for name, limit in floors.items():
        cell = parse_cell(name)
        better, found = cell.metric.kind.better, figures.estimate(cell)
        require(better and math.isfinite(limit), f"{name}={limit} cannot be a floor")
        if found is None:
            yield Outcome(str(cell), False, "missing", reference=limit)
        else:
            passed = better * (found.value - limit) >= -1e-9
            yield Outcome(
                str(cell), passed, f"must be at {'least' if better > 0 else 'most'} {limit:g}", found.value, limit
            )


def parse_cell(text: str) -> Cell:
    """[[SET/]ATTACK/]METRIC, by default the worst case on the mixture."""
    *place, name = text.strip().rsplit("/", 2)
    metric = parse_metric(name)
    usual = {"acc": [ID, CLEAN], "false-alarmsN": [ID, ID_ATTACKED]}.get(metric.family, [MIXED, WORST])
    ood_set, attack = usual[: 2 - len(place)] + place
    return Cell(ood_set, attack, metric)
