"""Intervals, ties and the gate, in seeded simulations whose truth is known."""

import numpy as np
import pytest
from scipy.integrate import quad
from scipy.special import expit
from scipy.stats import norm

from oodarena.audit.floors import parse_cell
from oodarena.audit.gate import against_baseline
from oodarena.report.board import make_boards
from oodarena.stats.figures import Figures
from tests.support import invented_run, normal_run


@pytest.mark.parametrize(("id_count", "ood_count"), [(2000, 128), (200, 500), (1000, 32)])
@pytest.mark.parametrize("shift", [-4.5, -2.5, 0, 1.5, 3, 5.5])
def test_intervals_cover_the_truth(shift, id_count, ood_count):
    random = np.random.default_rng(0)
    truths = {
        "auc": 100 * norm.cdf(shift / 2**0.5),
        "tpr95": 100 * norm.cdf(shift - norm.ppf(0.95)),
        "tpr80": 100 * norm.cdf(shift - norm.ppf(0.80)),
        "mmsp": quad(lambda z: expit(-z - shift) * norm.pdf(z), -9, 9)[0],
    }
    covered = dict.fromkeys(truths, 0)
    for _ in range(1000):
        sets = {"far": {"clean": random.normal(shift, size=ood_count)}}
        figures = Figures(invented_run(random.normal(size=id_count), sets))
        for name, truth in truths.items():
            found = figures.estimate(parse_cell(name))
            covered[name] += found.low <= truth <= found.high
    for name, truth in truths.items():
        is_mid_range = 20 < truth * (100 if name == "mmsp" else 1) < 80
        assert 920 <= covered[name] <= (980 if is_mid_range else 1000), name


def gate_failures(loss_in_auc, trials):
    """Two trainings of one detector: they share each image's difficulty, and differ by noise."""
    random, failures = np.random.default_rng(1), 0
    shift = 2**0.5 * norm.ppf(0.6)
    for _ in range(trials):
        ids, oods = random.normal(size=2000), random.normal(size=256)

        def run(mean, ids=ids, oods=oods):
            own_ids, own = (0.9**0.5 * base + 0.1**0.5 * random.normal(size=len(base)) for base in (ids, oods))
            columns = {"clean": own + mean + 2, "race": own + mean, "pgd": own + mean + 1, "apgd": own + mean + 0.2}
            halves = {name: {key: columns[key][half::2] for key in columns} for half, name in enumerate("ab")}
            return invented_run(own_ids, halves, correct=own_ids < 1)

        outcomes = against_baseline(run(2**0.5 * norm.ppf(0.6 - loss_in_auc / 100)), run(shift))
        failures += not all(outcome.passed for outcome in outcomes)
    return failures / trials


def test_the_gate_rarely_fails_an_unchanged_detector():
    assert gate_failures(0, 400) <= 0.05


def test_the_gate_catches_a_loss_of_three_points():
    assert gate_failures(3, 200) >= 0.9


def test_a_small_lead_is_a_tie_unless_pairing_makes_it_plain():
    def marks(*runs):
        return make_boards(runs, [], True)[0].marks(parse_cell("auc"))

    assert marks(normal_run("a", 1), normal_run("b", 1.05, seed=1), normal_run("c", 0)) == ["tie", "tie", ""]
    assert marks(normal_run("a", 1), normal_run("b", 1.05)) == ["", "best"]


def test_training_seeds_fold_into_a_mean_and_a_spread():
    runs, cell = [normal_run(f"mine-seed{seed}", seed) for seed in range(3)], parse_cell("auc")
    ((entry,),) = (board.entries for board in make_boards(runs, [], True))
    values = [Figures(run).estimate(cell).value for run in runs]
    assert entry.label == "mine (3 seeds)"
    assert (entry.estimate(cell).value, entry.estimate(cell).spread) == pytest.approx(
        (np.mean(values), np.std(values, ddof=1))
    )
