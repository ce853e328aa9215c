"""Energy after changing the features or the last layer."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from oodarena.detectors.classifier import Classifier, Scorer
from oodarena.detectors.expect import expect

LARGEST_EXPONENT = 60
"""Features with mixed signs can make the ratio of sums overflow."""


def _energy_after(shape: Callable[[Tensor], Tensor], weight: Tensor, bias: Tensor) -> Scorer:
    return lambda seen: -F.linear(shape(seen.features), weight, bias).logsumexp(1)


def _percentile(values: Tensor, percentile: float) -> float:
    _check(percentile)
    return float(np.percentile(values.cpu().numpy(), percentile))


def _check(percentile: float) -> None:
    expect(percentile < 100, "the percentile must be below 100")


def _top_and_gain(features: Tensor, percentile: float) -> tuple[Tensor, Tensor]:
    """The features above the percentile, and exp(sum of all / sum of those)."""
    top = features.topk(max(features.shape[1] - round(features.shape[1] * percentile / 100), 1))
    ratio = features.sum(1) / top.values.sum(1).clamp_min(1e-12)
    return torch.zeros_like(features).scatter(1, top.indices, top.values), ratio.clamp(max=LARGEST_EXPONENT).exp()[
        :, None
    ]


def react(model: Classifier, percentile: float = 90) -> Scorer:
    ceiling = _percentile(model.training.features, percentile)
    return _energy_after(lambda features: features.clamp(max=ceiling), *model.last_layer)


def ash(model: Classifier, percentile: float = 95) -> Scorer:
    """The variant ASH-S."""
    _check(percentile)
    return _energy_after(lambda features: torch.mul(*_top_and_gain(features, percentile)), *model.last_layer)


def scale(model: Classifier, percentile: float = 85) -> Scorer:
    _check(percentile)
    return _energy_after(lambda features: features * _top_and_gain(features, percentile)[1], *model.last_layer)


def dice(model: Classifier, percentile: float = 90) -> Scorer:
    weight, bias = model.last_layer
    contribution = model.training.features.mean(0) * weight
    return _energy_after(
        lambda features: features, weight * (contribution > _percentile(contribution, percentile)), bias
    )
