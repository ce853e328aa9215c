"""Tables by OOD set, floors, deployed thresholds, curves and colours."""

import io
import json
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

from oodarena.report.colours import colours_of
from oodarena.report.columns import AUC, TPR95
from oodarena.report.drawing import Painter
from oodarena.report.formats import FORMATS
from oodarena.stats.figures import Figures, Mean
from oodarena.store.record import Group
from tests.benchmark.report.made_up import SETS, aucs, compared, peer_auc, run_with_sets
from tests.support import figure


def test_the_mean_counts_each_chosen_set_the_same():
    runs = [run_with_sets(f"mine-seed{seed}", 0, seed) for seed in range(3)]
    (row,) = pd.read_csv(io.StringIO(compared(runs, layout="sets").render("csv"))).to_dict("records")
    means = [np.mean(list(aucs(run).values())) for run in runs]
    assert (row["mean/worst/auc"], row["mean/worst/auc/std"]) == pytest.approx((np.mean(means), np.std(means, ddof=1)))
    assert row["far-b/worst/auc"] == pytest.approx(np.mean([aucs(run)["far-b"] for run in runs]))

    (row,) = json.loads(compared(runs[:1], layout="sets", sets=["near-a", "far-c"]).render("json"))
    assert row["mean/worst/auc"] == pytest.approx((aucs(runs[0])["near-a"] + aucs(runs[0])["far-c"]) / 2)
    assert "far-b/worst/auc" not in row


@pytest.mark.parametrize("shift", [-3, 0, 2])
def test_the_interval_of_a_mean_over_sets_covers_the_truth(shift):
    shifts = shift + np.array([ease for _, ease in SETS.values()])
    truths = {AUC: 100 * norm.cdf(shifts / 2**0.5).mean(), TPR95: 100 * norm.cdf(shifts - norm.ppf(0.95)).mean()}
    trials = [Figures(run_with_sets("a", shift, seed)) for seed in range(300)]
    for metric, truth in truths.items():
        found = [figures.estimate(Mean(tuple(SETS), "worst", metric)) for figures in trials]
        assert np.mean([each.low <= truth <= each.high for each in found]) >= 0.92
        width, spread = np.mean([each.high - each.low for each in found]), np.std([each.value for each in found])
        assert shift != 0 or width <= 1.2 * 3.92 * spread


@pytest.mark.parametrize("format", ["text", "markdown", "latex", "html"])
def test_every_format_has_the_groups_and_the_floor(format):
    run = run_with_sets("mine", 0, slack=1, budget=45, quantize=True)
    shown = compared([run], layout="sets").render(format)
    floors = aucs(run, "certified")
    for value in (*aucs(run).values(), *floors.values(), np.mean(list(floors.values()))):
        assert f"{value:.1f}" in shown
    for words in (*SETS, "mean", "budget 45", "8-bit", "proves nothing"):
        assert words in " ".join(shown.split())
    assert format != "text" or max(map(len, shown.splitlines())) <= 100


def test_bounds_are_a_column_of_their_own_and_never_the_worst_case():
    run, random = run_with_sets("a", 1, slack=1), np.random.default_rng(0)
    clean = run.groups["id"].columns["clean"]
    moved = {"score": clean["score"] + 0.5, "gradients": clean["gradients"], "msp": clean["msp"]}
    upper = moved["score"] + random.uniform(size=500).astype(np.float32)
    run.groups["attacked-id"] = Group(run.groups["id"].hashes, {"race": moved}, {"score": upper}, is_ood=False)
    run.info.sets["attacked-id"] = run.info.sets["id"]
    table, group = compared([run, run_with_sets("b", 1)]).frame(), run.groups["far-b"]
    assert list(table.columns)[-1] == "threat"
    assert table.query("label == 'b' and attack == 'certified'").empty

    def value(attack, metric="auc", ood_set="far-b"):
        return figure(table.query("label == 'a'"), metric, attack, ood_set)

    assert value("worst") == pytest.approx(aucs(run)["far-b"])
    assert value("certified") == pytest.approx(aucs(run, "certified")["far-b"])
    assert value("certified", "mmsp") == pytest.approx(group.bounds["msp"].mean())
    assert value("id-certified") == pytest.approx(peer_auc(upper, group.columns["clean"]["score"]))
    assert value("both-certified") == pytest.approx(peer_auc(upper, group.bounds["score"]))
    assert value("id-certified", "false-alarms95", "id") == pytest.approx(
        100 * np.mean(upper > np.sort(run.id_scores)[474])
    )
    shown = compared([run]).render("text")
    assert "Certified AUC" in shown and f"{value('both-certified', ood_set='mixed'):.1f}" in shown


@pytest.mark.parametrize("format", [name for name in FORMATS if name != "html"])
@pytest.mark.parametrize("detailed", [False, True])
def test_a_deployed_threshold_is_shown_without_being_asked_for(format, detailed):
    run = run_with_sets("a", 0, score="energy", threshold=0.25)
    rejected = [100 * np.mean(scores > 0.25) for scores in (run.id_scores, run.pooled("mixed").column("race")["score"])]
    numbers = re.findall(r"\d+\.\d+", compared([run]).render(format, detailed))
    assert {f"{value:.1f}" for value in rejected} <= {f"{float(number):.1f}" for number in numbers}


def test_each_seed_keeps_its_own_exact_threshold():
    runs = [run_with_sets(f"a-seed{seed}", 0, seed, score="reject") for seed in (0, 1)]
    for run in runs:
        run.id_scores[:] -= 25
    comparison = compared(runs, metrics=["threshold95"])
    exact = list(comparison.frame()["value"])
    assert [row["value"] for row in json.loads(comparison.render("json"))] == exact
    assert all(repr(value) in comparison.render("text") for value in exact)


def curve_runs():
    rows = {0.1: ("acet", "mine", "zeta"), 0.2: ("zeta", "mine")}
    return [
        run_with_sets(label, -10 * eps, len(label), slack=1 if label == "mine" else None, eps=eps)
        for eps, names in rows.items()
        for label in names
    ]


def test_curves_follow_metrics_and_sets():
    comparison = compared(curve_runs(), metrics=["tpr80", "mmsp"], sets=["far-c"], only=["mine"])
    long, (_, shown) = comparison.frame(), comparison.render("text").split("robustness curve")
    assert "AUC" not in shown and "mixed" not in shown
    for attack, row in (("worst", "mine"), ("certified", "mine, certified")):
        for metric, digits in (("tpr80", 1), ("mmsp", 3)):
            values = long.query(f"attack == '{attack}' and metric == '{metric}' and ood_set == 'far-c'")["value"]
            assert [*row.split(), *(f"{value:.{digits}f}" for value in values)] in map(str.split, shown.splitlines())
    boards = comparison.boards()
    plot, _ = Painter(boards, comparison.selection).of_family(boards)
    drawn = [value for line in plot.figure.axes[0].get_lines() for value in line.get_ydata()]
    assert sorted(drawn) == pytest.approx(
        sorted(long.query("metric == 'tpr80' and attack in ('worst', 'certified')").value)
    )


def test_a_detector_keeps_its_colour_in_every_plot():
    comparison = compared(curve_runs())
    boards, seen = comparison.boards(), set()
    painter = Painter(boards, comparison.selection)
    for plot in (*painter.of_board(boards[0]), *painter.of_board(boards[1]), *painter.of_family(boards)):
        if plot.name in ("roc", "cost", "curve"):
            (legend,) = plot.figure.legends
            names = (text.get_text()[:4] for text in legend.get_texts())
            seen |= set(zip(names, (line.get_color() for line in legend.get_lines()), strict=True))
    assert seen == set(colours_of(["acet", "mine", "zeta"]).items())
    assert colours_of(["acet"])["acet"] == colours_of(["plain", "acet", "a"])["acet"]
    assert len(set(colours_of(["acet", *map(str, range(40))]).values())) == 41


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_a_wide_and_long_table_stays_on_its_pages():
    sets = {f"set_{index}": (20, 0) for index in range(7)}
    runs = [run_with_sets(f"row {index}", 0, index, sets=sets) for index in range(45)]
    Path("table.tex").write_text(compared(runs, layout="sets", metrics=["auc", "tpr95"]).render("latex"))
    subprocess.run(["pdflatex", "-halt-on-error", "-interaction=batchmode", "table"], check=True)
    log = Path("table.log").read_text("latin-1")
    assert "Overfull" not in log and "too large" not in log
