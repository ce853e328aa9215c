"""Figures with their 95% intervals, and with each image's share in them, for paired tests."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import betaincinv, stdtrit

from oodarena.base.arrays import Array
from oodarena.stats.metrics import accepted_count, placements, share_above

Z_95 = 1.959964
PSEUDO_IMAGE = 0.6
"""The weight of an imagined image at the far end. With 1, a share would get Clopper and Pearson's interval."""


@dataclass(frozen=True)
class Terms:
    """Values for each image, in percent or in MSP, whose means move as the figure does."""

    samples: tuple[Array, ...]
    """One array for each set that was sampled on its own. The ID images come first, where they have a share."""
    step: float = 0
    """How much one image changes a figure that counts images."""
    seed_variance: float = 0

    @property
    def error(self) -> float:
        return math.sqrt(sum(float(values.var()) / len(values) for values in self.samples))


@dataclass(frozen=True)
class Estimate:
    value: float
    n: int
    low: float = math.nan
    high: float = math.nan
    spread: float = math.nan
    """The standard deviation over training seeds."""

    def scaled(self, factor: float) -> "Estimate":
        return replace(self, value=factor * self.value, low=factor * self.low, high=factor * self.high)

    def complement(self) -> "Estimate":
        return replace(self, value=100 - self.value, low=100 - self.high, high=100 - self.low)

    def widened(self, down: float, up: float) -> "Estimate":
        """Add an independent source of error to each side (MOVER, Zou and Donner 2008)."""
        low, high = (
            self.value - math.hypot(self.value - self.low, down),
            self.value + math.hypot(self.high - self.value, up),
        )
        return replace(self, low=max(low, 0), high=min(high, 1))


def bounded_mean(strata: Sequence[Array]) -> Estimate:
    """The mean of values in [0, 1]. Each end is a beta quantile, so the interval holds near 0 and 1 too."""
    n = sum(map(len, strata))
    mean = min(sum(float(values.sum(dtype=np.float64)) for values in strata) / n, 1)
    squares = sum(len(values) * float(values.var(dtype=np.float64)) for values in strata)

    def end(extreme: float, quantile: float) -> float:
        weight = n + PSEUDO_IMAGE
        centre = (n * mean + PSEUDO_IMAGE * extreme) / weight
        variance = (squares + n * PSEUDO_IMAGE / weight * (mean - extreme) ** 2) / weight / (weight + 1)
        if variance < 1e-18:
            return mean
        size = centre * (1 - centre) / variance - 1
        return float(betaincinv(centre * size, (1 - centre) * size, quantile))

    return Estimate(mean, n, min(end(0, 0.025), mean), max(end(1, 0.975), mean))


def auc_estimate(sorted_id: Array, sorted_sets: Sequence[Array]) -> Estimate:
    over_ood = bounded_mean([placements(sorted_id, scores) for scores in sorted_sets])
    over_id = bounded_mean([1 - placements(_merged(sorted_sets), sorted_id)])
    return over_ood.widened(over_id.value - over_id.low, over_id.high - over_id.value).scaled(100)


def share_beyond(sorted_reference: Array, sorted_sets: Sequence[Array], level: float) -> Estimate:
    """The share of scores beyond the threshold that accepts `level` percent of the reference, which is a sample too."""
    lenient, cut, strict = thresholds(sorted_reference, level)
    pooled, share = _merged(sorted_sets), bounded_mean([scores > cut for scores in sorted_sets])
    most = 1 if lenient == -math.inf else share_above(pooled, lenient)
    return share.widened(share.value - share_above(pooled, strict), most - share.value).scaled(100)


def _merged(sorted_sets: Sequence[Array]) -> Array:
    return sorted_sets[0] if len(sorted_sets) == 1 else np.sort(np.concatenate(sorted_sets))


def thresholds(sorted_reference: Array, level: float) -> tuple[float, float, float]:
    """The threshold between the ends of its 95% interval, which is open where the sample is too small."""
    count, rank = len(sorted_reference), accepted_count(len(sorted_reference), level)
    reach = max(round(Z_95 * math.sqrt(count * level * (100 - level)) / 100), 1)
    lenient = float(sorted_reference[rank - reach - 1]) if rank > reach else -math.inf
    strict = float(sorted_reference[rank + reach - 1]) if rank + reach <= count else math.inf
    return lenient, float(sorted_reference[rank - 1]), strict


def auc_terms(id_scores: Array, sets: Sequence[Array]) -> Terms:
    """DeLong's components."""
    sorted_id, pooled = np.sort(id_scores), np.sort(np.concatenate(sets))
    per_set = (100 * len(scores) / len(pooled) * _placed(sorted_id, scores) for scores in sets)
    return Terms((100 * (1 - _placed(pooled, id_scores)), *per_set))


def _placed(sorted_reference: Array, scores: Array) -> Array:
    order, shares = scores.argsort(), np.empty(len(scores))  # Searching in order is several times faster.
    shares[order] = placements(sorted_reference, scores[order])
    return shares


def beyond_terms(reference: Array, sets: Sequence[Array], level: float) -> Terms:
    sorted_reference, pooled = np.sort(reference), np.sort(np.concatenate(sets))
    lenient, cut, strict = thresholds(sorted_reference, level)
    rise, run = (share_above(scores, lenient) - share_above(scores, strict) for scores in (pooled, sorted_reference))
    slope = rise / run if run else 0
    return Terms(
        (-100 * slope * (reference > cut), *mean_terms([100.0 * (scores > cut) for scores in sets]).samples),
        100 / len(pooled),
    )


def mean_terms(sets: Sequence[Array], step: float = 0) -> Terms:
    total = sum(map(len, sets))
    return Terms(tuple(len(values) / total * values.astype(np.float64) for values in sets), step)


def z_score(difference: float, first: Terms, second: Terms) -> float:
    """How many standard errors a difference between two detectors on the same images is from none."""
    pairs = [(a, b) for a, b in zip(first.samples, second.samples, strict=True)]
    variance = sum(float((a - b).var(ddof=1)) / len(a) if len(a) > 1 else math.inf for a, b in pairs)
    variance += first.seed_variance + second.seed_variance
    beyond_one_image = max(abs(difference) - first.step, 0)
    return math.copysign(beyond_one_image / math.sqrt(variance + 1e-18), difference)


def over_sets(estimates: Sequence[Estimate], terms: Sequence[Terms | None]) -> tuple[Estimate, Terms | None]:
    """The mean over OOD sets. Their own errors average out, and that of the ID images, which they share, does not."""
    count, known = len(estimates), [each for each in terms if each]
    value, low, high = np.mean([(each.value, each.low, each.high) for each in estimates], axis=0).tolist()
    n = sum(each.n for each in estimates)
    if len(known) < count:
        return Estimate(value, n, low, high), None
    shared = (np.mean(parts, axis=0) for parts in zip(*(each.samples[:-1] for each in known), strict=True))
    mean = Terms((*shared, *(each.samples[-1] / count for each in known)), max(each.step for each in known) / count)
    apart = sum(each.error for each in known) / count
    # A set that is wholly right or wrong shows no error in its terms, and keeps all of its interval.
    shrunk = mean.error / apart if all(each.error for each in known) else 1
    return Estimate(value, n, value - shrunk * (value - low), value + shrunk * (high - value)), mean


def over_seeds(estimates: Sequence[Estimate]) -> Estimate:
    """The mean, with Student's interval added to the error that the shared images bring."""
    values = np.array([estimate.value for estimate in estimates])
    mean, spread = float(values.mean()), float(values.std(ddof=1))
    reach = float(stdtrit(len(values) - 1, 0.975)) * spread / math.sqrt(len(values))
    down = np.mean([estimate.value - estimate.low for estimate in estimates])
    up = np.mean([estimate.high - estimate.value for estimate in estimates])
    return Estimate(mean, estimates[0].n, mean - math.hypot(down, reach), mean + math.hypot(up, reach), spread)


def terms_over_seeds(terms: Sequence[Terms], folded: Estimate) -> Terms:
    samples = tuple(np.mean(parts, axis=0) for parts in zip(*(each.samples for each in terms), strict=True))
    # Widened so that the normal test acts like Student's with these few seeds.
    widening = float(stdtrit(len(terms) - 1, 0.975)) / Z_95
    return Terms(samples, terms[0].step, (widening * folded.spread) ** 2 / len(terms))
