import numpy as np
import pytest
from sklearn.metrics import average_precision_score, roc_auc_score, roc_curve

from oodarena.audit.floors import parse_cell
from oodarena.stats.figures import Figures
from oodarena.stats.metrics import auc
from tests.support import invented_run


def value(run, cell):
    return Figures(run).estimate(parse_cell(cell)).value


def test_tpr_counts_images_strictly_beyond_the_threshold():
    def tpr(ids, oods, level):
        return value(invented_run(ids, {"far": {"clean": oods}}), f"tpr{level}")

    assert tpr(np.arange(1, 101), np.array([50, 200]), 95) == 50
    assert tpr(np.arange(1, 101), np.array([95, 95.5]), 95) == 50
    assert tpr(np.arange(1, 1001), np.array([997, 998]), 99.7) == 50


def test_separated_and_constant_scores():
    assert auc(np.array([98, 99]), np.array([100, 101])) == 100
    run = invented_run([7] * 5, {"far": {"clean": [7] * 3}})
    assert (value(run, "auc"), value(run, "tpr95")) == (50, 0)


@pytest.mark.parametrize("seed", range(10))
def test_metrics_equal_scikit_learns_with_ties(seed):
    random = np.random.default_rng(seed)
    ids, oods = (random.normal(shift, size=random.integers(5, 200)).round(seed % 3) for shift in (0, 1))
    run, scores = invented_run(ids, {"far": {"clean": oods}}), np.r_[ids, oods]
    is_ood = np.arange(len(scores)) >= len(ids)

    def fpr95(truth, ranking):
        false, true, _ = roc_curve(truth, ranking, drop_intermediate=False)
        return false[np.argmax(true >= 0.95)]

    expected = {
        "auc": roc_auc_score(is_ood, scores),
        "aupr-out": average_precision_score(is_ood, scores),
        "aupr-in": average_precision_score(~is_ood, -scores),
        "fpr95-ood-positive": fpr95(is_ood, scores),
        "fpr95-id-positive": fpr95(~is_ood, -scores),
    }
    assert {name: value(run, name) / 100 for name in expected} == pytest.approx(expected)


def test_worst_is_taken_image_by_image_and_mixed_pools_the_images():
    sets = {
        "a": {"clean": [2, 2], "pgd": [-1, 2], "cw": [2, -1]},
        "b": {"clean": [2] * 6, "pgd": [2] * 6, "cw": [2] * 6},
    }
    run = invented_run([0, 1], sets)
    assert [value(run, f"{place}/auc") for place in ("a/pgd", "a/cw", "a/worst", "mixed/worst")] == [50, 50, 0, 75]


def test_accuracy_counts_only_images_with_a_label():
    run = invented_run([0, 1, 2, 3], {"far": {"clean": [5]}}, correct=np.array([True, False, False, False]))
    run.groups["id"].columns["clean"]["labelled"] = np.array([True, True, False, False])
    assert value(run, "acc") == 50
