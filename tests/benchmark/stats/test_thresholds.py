"""Thresholds as they are printed and deployed, and the list of files that get past them."""

import csv
import io

import numpy as np
import pytest
from scipy.stats import norm

from oodarena import InputError
from oodarena.stats.figures import Cell, Figures
from oodarena.stats.fooled import fooled_csv
from oodarena.stats.names import parse_metric
from oodarena.stats.units import units_of
from tests.support import invented_run


def estimate(run, place):
    *where, name = place.split("/")
    metric = parse_metric(name)
    return Figures(run).estimate(Cell(*(where or metric.kind.home), metric))


@pytest.mark.parametrize("score", ["msp", "reject", "energy"])
def test_a_printed_threshold_typed_back_in_accepts_the_same_images(score):
    random = np.random.default_rng(0)
    for _ in range(100):
        ids = np.sort(random.normal(random.uniform(-12, 8), 10 ** random.uniform(-3, 0), 200).astype(np.float32))
        at, just_beyond = ids[189], np.nextafter(ids[189], np.float32(np.inf))
        sets = {"far": {"clean": [at, just_beyond]}}
        printed = parse_metric("threshold95").format(
            estimate(invented_run(ids, sets, score=score), "threshold95").value
        )
        deployed = invented_run(ids, sets, score=score, threshold=float(printed))
        assert estimate(deployed, "tpr").value == 50
        assert estimate(deployed, "false-alarms").value == pytest.approx(100 * np.mean(ids > at))
        assert units_of(score).stored(float(printed)) == pytest.approx(at, rel=1e-6, abs=1e-9)


def test_a_round_threshold_is_printed_round():
    assert [units_of("energy").threshold(cut) for cut in (0.0, 7.0, -2.5)] == [0, 7, -2.5]
    assert units_of("msp").threshold(0.0) == 0.5


def test_a_threshold_that_saturates_still_accepts_enough():
    ids, sets = np.linspace(-90, -50, 100), {"far": {"clean": [0]}}
    printed = estimate(invented_run(ids, sets), "threshold95").value
    assert units_of("msp").saturates(printed)
    assert estimate(invented_run(ids, sets, threshold=printed), "false-alarms").value == 0


def test_the_interval_of_a_threshold_covers_the_true_quantile():
    random, truth = np.random.default_rng(0), 1 / (1 + np.exp(norm.ppf(0.95)))
    runs = (invented_run(random.normal(size=500), {"far": {"clean": [0]}}) for _ in range(600))
    found = [estimate(run, "threshold95") for run in runs]
    assert 0.93 <= np.mean([each.low <= truth <= each.high for each in found]) <= 0.985


def test_a_deployed_threshold_is_in_the_scores_own_units():
    msp = np.array([0.99, 0.9, 0.7, 0.4])
    stored = np.log((1 - msp) / msp)
    run = invented_run(stored, {"far": {"clean": stored + 9, "pgd": stored[1:].repeat([2, 1, 1])}}, threshold=0.5)
    assert [estimate(run, name).value for name in ("false-alarms", "far/clean/tpr", "tpr")] == [25, 100, 25]
    assert estimate(invented_run(stored, {"far": {"clean": stored}}), "tpr") is None
    with pytest.raises(InputError, match="from 0 to 1"):
        units_of("msp").require_threshold(95)


def test_the_files_that_fooled_the_detector_are_listed_worst_first():
    sets = {"a": {"clean": [5, 5, 0], "pgd": [-1, 4, 0]}, "b": {"clean": [5], "pgd": [-3]}}
    run = invented_run([0, 1], sets, score="energy", threshold=2)
    assert fooled_csv(run) is None
    run.groups["a"].names, run.groups["b"].names = np.array(["x,1.png", "y.png", "z.png"]), np.array(["=b.png"])
    rows = list(csv.DictReader(io.StringIO(fooled_csv(run))))
    assert [(row["file"], row["attack"], float(row["worst_score"]), row["accepted_clean"]) for row in rows] == [
        ("'=b.png", "pgd", -3, "False"),
        ("x,1.png", "pgd", -1, "False"),
        ("z.png", "clean", 0, "True"),
    ]
