"""Measures the published results again."""

import json
import math
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import replace

from oodarena import results
from oodarena.audit.outcomes import Outcome
from oodarena.base.errors import InputError, require_choice
from oodarena.data.catalogue import DOWNLOADS, cache_path
from oodarena.data.suites import SUITES
from oodarena.detectors.methods import METHODS, canonical_name
from oodarena.run.request import Request
from oodarena.run.session import evaluate_runs
from oodarena.stats.figures import Cell, Figures
from oodarena.stats.names import parse_metric
from oodarena.store.formats import read_run
from oodarena.store.identity import differences, on_common_images
from oodarena.store.record import CLEAN, WORST, Run

SAMPLE_SIZES = {"fashion": 128, "cifar10-lite": 16}
"""The suites with published results, and how many images of each OOD set are measured again."""
METRICS = tuple(map(parse_metric, ("acc", "auc", "tpr80", "tpr85", "tpr90", "tpr95", "mmsp", "gradients")))


def remeasured(suite: str | None, detector: str | None, n: int | str | None, device: str | None) -> Iterator[Outcome]:
    if suite:
        require_choice("suite", suite, SAMPLE_SIZES)
    if detector:
        require_choice("detector", canonical_name(detector), METHODS)
    for name in [suite] if suite else SAMPLE_SIZES:
        published = {}
        for method in METHODS:
            try:
                published[method] = read_run(results.RUNS / name / method, "published")
            except InputError as error:
                yield Outcome(f"{name}/{method}", False, f"missing: {error}")

        sources = (SUITES[name].id, *SUITES[name].ood.values())
        if not suite and any(source in DOWNLOADS and not cache_path(source).is_file() for source in sources):
            print(f"{name} is not measured again, since its images are not in $BENCH_DATA.", file=sys.stderr)
            continue
        for method, run in published.items():
            if not detector or method == canonical_name(detector):
                print(f"Measuring {method} on {name} again.", file=sys.stderr)
                outcomes = _against_fresh_run(run, method, n or SAMPLE_SIZES[name], device)
                yield from (replace(outcome, cell=f"{name}/{method}/{outcome.cell}") for outcome in outcomes)


def _against_fresh_run(published: Run, method: str, n: int | str, device: str | None) -> Iterator[Outcome]:
    size = min(len(group.hashes) for group in published.ood.values())
    request = Request(
        method,
        suite=published.info.suite,
        n=n,
        seed=published.info.seed,
        device=device,
        precision="float32",
        quiet=True,
    )
    sample = min(request.sample_size(SUITES[published.info.suite]) or size, size)
    with tempfile.TemporaryDirectory() as folder:
        try:
            (fresh,) = evaluate_runs(replace(request, n=sample, out=folder, force=True))
        except InputError as error:
            yield Outcome("run", False, str(error))
            return
    yield Outcome(
        "weights",
        fresh.info.fingerprints["weights"] == published.info.fingerprints["weights"],
        "must be the published ones",
    )
    yield Outcome("trust", fresh.info.trust.verdict == published.info.trust.verdict, f"is {fresh.info.trust.verdict}")
    if differing := differences([published, fresh]):
        yield Outcome("protocol", False, f"differs in {'; '.join(differing.values())}")
    yield from compared_cells(published, fresh)


def compared_cells(published: Run, fresh: Run) -> Iterator[Outcome]:
    old, new = map(Figures, on_common_images([published, fresh]))
    escalations = (*published.info.trust.escalations, *fresh.info.trust.escalations)
    for cell in dict.fromkeys([*old.cells(METRICS), *new.cells(METRICS)]):
        before, after = old.estimate(cell), new.estimate(cell)
        if before and after:
            allowed = tolerance(cell, before.n, before.value)
            passed = abs(after.value - before.value) <= allowed
            yield Outcome(str(cell), passed, f"may move by {allowed:.3g}", after.value, before.value)
        elif (before or after) and cell.attack not in escalations:
            yield Outcome(str(cell), False, "missing")


def tolerance_class(cell: Cell) -> str:
    if cell.metric.name == "gradients":
        return "gradients"
    return f"{cell.attack if cell.attack in (CLEAN, WORST) else 'attack'} {cell.metric.family}"


def tolerance(cell: Cell, n: int, value: float) -> float:
    """The measured spread, scaled to `n` images, and never less than one image that changes sides."""
    measured = json.loads((results.ROOT / "tolerances.json").read_bytes())
    spread: float = measured["tolerances"][tolerance_class(cell)] * math.sqrt(measured["n"] / n)
    if cell.metric.name == "gradients":
        return max(spread, 0.5 / n) * value
    least = {"tprN": 100 / n, "acc": 200 / n, "auc": 0.01, "mmsp": 1e-4}[cell.metric.family]
    return max(spread, least) + 1e-9
