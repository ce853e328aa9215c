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


def _top(features: Tensor, percentile: float) -> tuple[Tensor, Tensor]:
    """The values above the percentile, and their places."""
    top = features.topk(max(features.shape[1] - round(features.shape[1] * percentile / 100), 1))
    return top.values, top.indices


def _gain(features: Tensor, top: Tensor) -> Tensor:
    return (features.sum(1) / top.sum(1).clamp_min(1e-12)).clamp(max=LARGEST_EXPONENT).exp()[:, None]


ASH_VARIANTS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "s": lambda features, top: top * _gain(features, top),
    "b": lambda features, top: (features.sum(1, keepdim=True) / top.shape[1]).expand_as(top),
    "p": lambda features, top: top,
}
"""What becomes of the features that are not pruned."""


def react(model: Classifier, percentile: float = 90) -> Scorer:
    ceiling = _percentile(model.training.features, percentile)
    return _energy_after(lambda features: features.clamp(max=ceiling), *model.last_layer)


def ash(model: Classifier, percentile: float = 95, variant: str = "s") -> Scorer:
    _check(percentile)
    expect(variant in ASH_VARIANTS, f"ash: choose the variant from {', '.join(ASH_VARIANTS)}")

    def shaped(features: Tensor) -> Tensor:
        top, places = _top(features, percentile)
        return torch.zeros_like(features).scatter(1, places, ASH_VARIANTS[variant](features, top))

    return _energy_after(shaped, *model.last_layer)


def scale(model: Classifier, percentile: float = 85) -> Scorer:
    _check(percentile)
    return _energy_after(lambda features: features * _gain(features, _top(features, percentile)[0]), *model.last_layer)


def dice(model: Classifier, percentile: float = 90) -> Scorer:
    weight, bias = model.last_layer
    contribution = model.training.features.mean(0) * weight
    return _energy_after(
        lambda features: features, weight * (contribution > _percentile(contribution, percentile)), bias
    )
