"""race against the whole battery on each detector, and the plot of AUC against budget in docs/."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean
from typing import Any

from matplotlib.figure import Figure
from other_authors import options_for
from timing import show

from oodarena import evaluate, results
from oodarena.attacks.race import DEFAULT_BUDGET
from oodarena.attacks.registry import PAPER
from oodarena.audit.regression import SAMPLE_SIZES
from oodarena.detectors.methods import METHODS
from oodarena.stats.metrics import auc
from oodarena.store.finding import published_runs
from oodarena.store.formats import read_run
from oodarena.store.identity import on_common_images
from oodarena.store.record import MIXED, Run, worst_of

SET_ASIDE = {"fashion/ssl", "fashion/in-out", "fashion/ours", "cifar10-lite/oe", "cifar10-lite/atom", "resnet-20/plain"}
LEAN_BUDGET = 57
BUDGETS = (10, 20, 35, LEAN_BUDGET, DEFAULT_BUDGET, 200)
PLOTTED = (("fashion", "ssl"), ("cifar10-lite", "atom"))
Row = dict[str, Any]


def measured(*detector: str, **options: Any) -> Run:
    return read_run(Path(evaluate(*detector, **options).attrs["runs"][0]))


def raced(suite: str, detector: str, budget: int, **options: Any) -> Run:
    with tempfile.TemporaryDirectory() as folder:
        return measured(detector, suite=suite, attacks="fast", budget=budget, out=folder, **options)


def cost_and_auc(run: Run, *attacks: str) -> tuple[float, float]:
    worst = worst_of([run.pooled(MIXED).columns[attack] for attack in attacks])
    return float(worst["gradients"].mean()), auc(run.id_scores, worst["score"])


def strength(name: str, run: Run) -> Row:
    (_, battery), (cost, race) = cost_and_auc(run, *PAPER), cost_and_auc(run, "race")
    figures = {"Battery": battery, "race": race, "Difference": race - battery, "Gradients": round(cost)}
    return {"Detector": name, "Set aside": "yes" * (name in SET_ASIDE), **figures}


def at_lean_budget() -> Iterator[Row]:
    for suite in SAMPLE_SIZES:
        row: Row = {"Suite": suite}
        for method in METHODS:
            battery = cost_and_auc(read_run(results.RUNS / suite / method), *PAPER)[1]
            row[method] = cost_and_auc(raced(suite, method, LEAN_BUDGET), "race")[1] - battery
        yield row


def masked_gradients() -> Iterator[Row]:
    run = measured(**options_for("acet") | {"ood": ["cifar10-test", "smooth-noise"]}, n=64, attacks="race,pgd")
    for name, group in run.ood.items():
        yield {"OOD set": name, **{key: auc(run.id_scores, column["score"]) for key, column in group.columns.items()}}


def plot_budgets() -> Iterator[Row]:
    figure = Figure((9, 3.6), layout="constrained")
    for axes, (suite, detector) in zip(figure.subplots(1, 2), PLOTTED, strict=True):
        races = [raced(suite, detector, budget, n=64) for budget in BUDGETS]
        published = on_common_images([read_run(results.RUNS / suite / detector), *races])[0]
        costs, areas = zip(*(cost_and_auc(run, "race") for run in races), strict=True)
        axes.plot(costs, areas, "o-", label="race")
        for attack, marker in zip(PAPER, "v^sDPX", strict=True):
            axes.plot(*cost_and_auc(published, attack), marker, label=attack)
        cost, battery = cost_and_auc(published, *PAPER)
        axes.plot(cost, battery, "k*", markersize=10, label="all six")
        axes.axhline(battery, color="grey", linestyle=":", linewidth=0.8)
        axes.set(title=f"{detector} on {suite}", xscale="log", xlabel="gradients for each image", ylabel="AUC, %")
        yield {"Detector": f"{suite}/{detector}", **dict(zip(BUDGETS, areas, strict=True)), "Battery": battery}
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right center", frameon=False)
    figure.savefig(results.ROOT.with_name("docs") / "budget.png", dpi=110)


if __name__ == "__main__":
    runs = {f"{run.info.suite}/{run.info.label}": run for run in published_runs()}
    for model in ("acet", "plain"):
        runs[f"resnet-20/{model}"] = measured(**options_for(model), n=8, attacks="standard", out=f"runs/{model}")
    rows = list(map(strength, runs, runs.values()))
    show("Worst-case AUC on the mixture", rows)
    small_cifar = fmean(row["Difference"] for row in rows if row["Detector"].startswith("cifar10-lite"))
    print(f"Mean difference over cifar10-lite: {small_cifar:.2f}")
    show(f"race with {LEAN_BUDGET} gradients, minus the battery", at_lean_budget())
    show("AUC of the published ACET, 64 images a set", masked_gradients())
    show("race's AUC by budget, 64 images a set", plot_budgets())
