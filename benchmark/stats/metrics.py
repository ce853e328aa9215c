"""Figures from scores, in percent. OOD is the positive class, and a higher score means more likely OOD."""

import math
from fractions import Fraction

import numpy as np

from oodarena.base.arrays import Array


def placements(sorted_reference: Array, scores: Array) -> Array:
    """For each score, the share of the reference below it, with half credit for ties."""
    below_twice: Array = sorted_reference.searchsorted(scores, "left") + sorted_reference.searchsorted(scores, "right")
    return below_twice / (2 * len(sorted_reference))


def auc(id_scores: Array, ood_scores: Array) -> float:
    return 100 * float(placements(np.sort(id_scores), ood_scores).mean())


def accepted_count(total: int, level: float) -> int:
    """The fewest of `total` images that are at least `level` percent of them."""
    return max(math.ceil(Fraction(str(level)) * total / 100), 1)


def threshold(sorted_id: Array, level: float) -> float:
    """The lowest score that accepts at least `level` percent of the ID images."""
    return float(sorted_id[accepted_count(len(sorted_id), level) - 1])


def share_above(sorted_scores: Array, cut: float) -> float:
    return 1 - int(sorted_scores.searchsorted(cut, "right")) / len(sorted_scores)


def average_precision(sorted_negatives: Array, sorted_positives: Array) -> float:
    """The mean precision at each positive's score, as scikit-learn defines it."""
    positives = len(sorted_positives) - sorted_positives.searchsorted(sorted_positives)
    negatives = len(sorted_negatives) - sorted_negatives.searchsorted(sorted_positives)
    return 100 * float(np.mean(positives / (positives + negatives)))
