"""The release gate: a run against a baseline and against floors, cell by cell."""

from collections.abc import Iterator, Mapping

from scipy.special import ndtri

from oodarena.audit.outcomes import Outcome
from oodarena.stats.estimates import z_score
from oodarena.stats.figures import BOTH_ATTACKED, Cell, Figures
from oodarena.stats.names import parse_metric
from oodarena.store.identity import differences, on_common_images
from oodarena.store.pieces import saved_pieces
from oodarena.store.record import AUTOATTACK, CERTIFIED, CLEAN, ID, MIXED, WORST, Run

GATED_METRICS = ("acc", "auc", "tpr95", "tpr", "mmsp", "false-alarms95", "false-alarms")
HEADLINE = Cell(MIXED, WORST, parse_metric("auc"))
HEADLINE_ALPHA, OTHER_ALPHA = 0.025, 0.015
"""The chance of failing an unchanged detector, in the headline cell and in all others together."""
NEGLIGIBLE = {"mmsp": 0.005}
NEGLIGIBLE_POINTS = 0.5


def trust_outcome(run: Run, role: str) -> Outcome:
    trust = run.info.trust
    return Outcome(f"{role}/trust", trust.verdict != "untrusted", "; ".join([trust.verdict, *trust.unresolved]))


def currency_outcomes(run: Run) -> Iterator[Outcome]:
    """A folder keeps its finished run while a newer one is measured, and that is not the one to judge."""
    if any(each.replaces for each in saved_pieces(run.folder)):
        yield Outcome("run/current", False, "a newer measurement in this folder is unfinished; repeat its command")


def against_baseline(run: Run, baseline: Run) -> Iterator[Outcome]:
    yield trust_outcome(baseline, "baseline")
    differing = differences([baseline, run])
    yield Outcome("protocol", not differing, f"differs in {'; '.join(differing.values())}" if differing else "the same")
    if differing:
        return
    if reason := _unattacked(run, HEADLINE):
        yield Outcome("run/attacks", False, reason)
    for name, group in baseline.groups.items():
        if name in run.groups and len(run.groups[name].hashes) < len(group.hashes):
            yield Outcome(f"{name}/images", False, "missing images", len(run.groups[name].hashes), len(group.hashes))

    old, new = map(Figures, on_common_images([baseline, run]))
    # Escalations and images from elsewhere depend on the detector, so their
    # columns come and go. What they find is in `worst`.
    cells = [
        cell
        for cell in old.cells([parse_metric(name) for name in GATED_METRICS])
        if old.estimate(cell)
        and (cell.attack not in baseline.info.extras or cell.attack in (CERTIFIED, AUTOATTACK))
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


def against_floors(run: Run, floors: Mapping[Cell, float]) -> Iterator[Outcome]:
    """Where lower is better, the limit is a ceiling."""
    figures = Figures(run)
    for cell, limit in floors.items():
        better, found = cell.metric.kind.better, figures.estimate(cell)
        if found is None:
            yield Outcome(str(cell), False, "missing", reference=limit)
        elif reason := _unattacked(run, cell):
            yield Outcome(str(cell), False, reason, found.value, limit)
        else:
            passed = better * (found.value - limit) >= -1e-9
            yield Outcome(
                str(cell), passed, f"must be at {'least' if better > 0 else 'most'} {limit:g}", found.value, limit
            )


def _unattacked(run: Run, cell: Cell) -> str | None:
    """Why a cell that stands for attacked images holds clean ones."""
    if cell.attack != CLEAN and run.info.eps == 0 and not run.info.is_attacked:
        return "the run has eps = 0, so nothing was attacked"
    if cell.attack in (WORST, BOTH_ATTACKED) and not run.info.attacks:
        return "the run has no attack, so it has no worst case"
    return None
