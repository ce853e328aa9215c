"""Runs from invented scores, with several sets, and bounds where asked."""

import numpy as np
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from oodarena.report.comparison import Comparison
from oodarena.report.selection import Selection
from tests.support import invented_run

SETS = {"near-a": (40, 0), "far-b": (160, 1.5), "far-c": (80, 2)}
"""Each set's size, and how much easier it is."""


def run_with_sets(label, shift, seed=0, slack=None, sets=SETS, **options):
    """With `slack`, each image has a bound that far below its attacked score."""
    random = np.random.default_rng(seed)
    ids = random.normal(size=500)
    attacked = {name: random.normal(shift + ease, size=size) for name, (size, ease) in sets.items()}
    columns = {name: {"clean": scores + 2, "race": scores} for name, scores in attacked.items()}
    run = invented_run(ids, columns, label, correct=ids < 1, **options)
    for group in run.ood.values() if slack is not None else ():
        bound = group.columns["race"]["score"] - np.float32(slack)
        group.bounds = {"score": bound, "msp": expit(-bound)}
    return run


def compared(runs, **options):
    return Comparison(runs, Selection(**options))


def peer_auc(ids, oods):
    return 100 * roc_auc_score(np.r_[np.zeros(len(ids)), np.ones(len(oods))], np.r_[ids, oods])


def aucs(run, attack="race"):
    return {name: peer_auc(run.id_scores, group.column(attack)["score"]) for name, group in run.ood.items()}
