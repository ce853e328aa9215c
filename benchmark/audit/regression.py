"""Measures the published results again."""

import json
import math
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from itertools import product

from oodarena import results
from oodarena.attacks.registry import BALL
from oodarena.audit.outcomes import Outcome
from oodarena.base.errors import InputError, require_choice
from oodarena.data.catalogue import DOWNLOADS, cache_path
from oodarena.data.suites import SUITES
from oodarena.detectors.methods import METHODS, canonical_name
from oodarena.run.request import Request
from oodarena.run.session import evaluate_runs
from oodarena.stats.estimates import Estimate
from oodarena.stats.figures import BOUNDS, Cell, Figures
from oodarena.stats.names import parse_metric
from oodarena.store.formats import read_run
from oodarena.store.identity import differences, on_common_images
from oodarena.store.record import CLEAN, WORST, Run

SAMPLE_SIZES = {"fashion": (128, 16), "cifar10-lite": (16, 8)}
"""The published suites, and how many images of each set are measured again: of main runs, and of the others."""
METRICS = tuple(map(parse_metric, ("acc", "auc", "tpr80", "tpr85", "tpr90", "tpr95", "mmsp", "gradients")))


def remeasured(suite: str | None, detector: str | None, n: int | str | None, device: str | None) -> Iterator[Outcome]:
    if suite:
        require_choice("suite", suite, SAMPLE_SIZES)
    if detector:
        require_choice("detector", canonical_name(detector), METHODS)
    for name in [suite] if suite else SAMPLE_SIZES:
        sources = (SUITES[name].id, *SUITES[name].ood.values())
        is_here = suite or all(source not in DOWNLOADS or cache_path(source).is_file() for source in sources)
        if not is_here:
            print(f"{name} is not measured again, since its images are not in $BENCH_DATA.", file=sys.stderr)
        for method, variant in product(METHODS, results.VARIANTS):
            try:
                published = read_run(results.RUNS / name / f"{method}{variant}", "published")
            except InputError as error:
                yield Outcome(f"{name}/{method}{variant}", False, f"missing: {error}")
                continue
            if is_here and method == canonical_name(detector or method):
                print(f"Measuring {method}{variant} on {name} again.", file=sys.stderr)
                outcomes = _against_fresh_run(published, variant, n or SAMPLE_SIZES[name][bool(variant)], device)
                yield from (replace(each, cell=f"{name}/{method}{variant}/{each.cell}") for each in outcomes)


def fresh_run(published: Run, variant: str, n: int | str, seed: int, device: str | None = None) -> Run:
    info, size = published.info, min(len(group.hashes) for group in published.ood.values())
    request = Request(info.label, suite=info.suite, n=n, seed=seed, device=device, **results.VARIANTS[variant])
    sample = min(request.sample_size(SUITES[info.suite]) or size, size)
    with tempfile.TemporaryDirectory() as folder:
        (fresh,) = evaluate_runs(replace(request, n=sample, out=folder, precision="float32", force=True, quiet=True))
    return fresh


def paired_cells(published: Run, fresh: Run) -> Iterator[tuple[Cell, Estimate | None, Estimate | None]]:
    """On their common images. Escalations come and go with the sample."""
    old, new = map(Figures, on_common_images([published, fresh]))
    escalations = (*published.info.trust.escalations, *fresh.info.trust.escalations)
    for cell in dict.fromkeys([*old.cells(METRICS), *new.cells(METRICS)]):
        before, after = old.estimate(cell), new.estimate(cell)
        if (before or after) and cell.attack not in escalations:
            yield cell, before, after


def _against_fresh_run(published: Run, variant: str, n: int | str, device: str | None) -> Iterator[Outcome]:
    try:
        fresh = fresh_run(published, variant, n, published.info.seed, device)
    except InputError as error:
        yield Outcome("run", False, str(error))
        return
    old, new = published.info, fresh.info
    yield Outcome("weights", new.fingerprints["weights"] == old.fingerprints["weights"], "must be the published ones")
    # Where a check fired on the whole sample, whether it fires again on a few images is chance.
    if not old.trust.findings:
        yield Outcome("trust", new.trust.verdict == old.trust.verdict, f"is {new.trust.verdict}")
    yield Outcome("versions", new.attack_versions == old.attack_versions, "must be those of the published attacks")
    if differing := differences([published, fresh]):
        yield Outcome("protocol", False, f"differs in {'; '.join(differing.values())}")
    for cell, before, after in paired_cells(published, fresh):
        if before and after:
            allowed = tolerance(tolerance_class(cell, published), cell, before.n, before.value)
            passed = abs(after.value - before.value) <= allowed
            yield Outcome(str(cell), passed, f"may move by {allowed:.3g}", after.value, before.value)
        else:
            yield Outcome(str(cell), False, "missing")


def tolerance_class(cell: Cell, run: Run) -> str:
    """Cells that chance moves by about as much."""
    is_fixed = cell.attack == CLEAN or cell.attack in BOUNDS
    kind = CLEAN if is_fixed else WORST if cell.attack == WORST else "attack"
    return f"{BALL if is_fixed else run.info.threat} {kind} {cell.metric.family}"


def tolerance(kind: str, cell: Cell, n: int, value: float) -> float:
    """The measured spread, scaled to `n` images, and never less than one image that changes sides."""
    measured = json.loads((results.ROOT / "tolerances.json").read_bytes())
    spread: float = measured["tolerances"][kind] * math.sqrt(measured["n"] / n)
    if cell.metric.name == "gradients":
        return max(spread, 0.5 / n) * value
    least = {"tprN": 100 / n, "acc": 200 / n, "auc": 0.01, "mmsp": 1e-4}[cell.metric.family]
    # A search on a rugged network can end in another basin, which a small trial may never see.
    one_basin = 0 if kind.split()[1] == CLEAN else {"auc": 25, "mmsp": 0.15}.get(cell.metric.family, 0) / n
    return max(spread, least, one_basin) + 1e-9
