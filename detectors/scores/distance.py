"""Scores that measure how far a feature is from the training features."""

from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from oodarena.detectors.classifier import Classifier, Pass, Scorer
from oodarena.detectors.expect import expect
from oodarena.detectors.precision import precise, precise_beside

RIDGE = 1e-9
"""As a share of the mean variance, so that scaling the features changes nothing."""
BLOCK = 4096
Array = NDArray[Any]


def _principal_axes(features: Array, centres: Array, members: Array) -> tuple[Array, Array]:
    """Of each feature's offset from its own centre. In NumPy, which has float64 whatever the device."""
    moment = np.zeros((features.shape[1],) * 2)
    for start in range(0, len(features), BLOCK):
        offsets = features[start : start + BLOCK] - centres[members[start : start + BLOCK]]
        moment += offsets.T @ offsets
    return np.linalg.eigh(moment / len(features))


def mahalanobis(model: Classifier) -> Scorer:
    """Half the squared distance to the nearest class mean, under the covariance that the classes share."""
    features, labels = (part.cpu().numpy() for part in model.training)
    expect((labels >= 0).any(), "mahalanobis needs labelled --id-train images: a folder for each class, or `labels`")
    features, labels = features[labels >= 0], labels[labels >= 0]
    classes, members = np.unique(labels, return_inverse=True)
    means = np.stack([features[labels == label].mean(0, dtype=np.float64) for label in classes])
    variances, axes = _principal_axes(features, means, members)
    whitening = axes / np.sqrt(variances.clip(0) + RIDGE * variances.mean())
    # From the mean of the classes, so that float32 too keeps the differences.
    middle, whiten, centres = map(
        partial(precise_beside, model.sample), (means.mean(0), whitening, (means - means.mean(0)) @ whitening)
    )

    def score(seen: Pass) -> Tensor:
        whitened = (precise(seen.features) - middle) @ whiten
        nearest = torch.cdist(whitened.detach(), centres).argmin(1)
        distance: Tensor = (whitened - centres[nearest]).square().sum(1) / 2
        return distance

    return score


def knn(model: Classifier, k: float = 50) -> Scorer:
    bank = F.normalize(model.training.features)
    expect(
        k == int(k) and 1 <= k <= len(bank), f"knn: k must be a whole number from 1 to {len(bank)}, the training images"
    )
    half_norms = bank.square().sum(1) / 2

    def score(seen: Pass) -> Tensor:
        features = F.normalize(seen.features)
        with torch.autocast(features.device.type, enabled=False):
            neighbour = torch.addmm(half_norms, features.detach(), bank.T, alpha=-1).topk(int(k), largest=False).indices
        distance: Tensor = (features - bank[neighbour[:, -1]]).norm(dim=1)
        return distance

    return score


def vim(model: Classifier, dimensions: float = 0) -> Scorer:
    """`dimensions` is the size of the principal space; 0 takes the paper's rule."""
    (weight, bias), features = model.last_layer, model.training.features
    width = features.shape[1]
    kept = int(dimensions) or (1000 if width >= 2048 else 512 if width >= 768 else width // 2)
    expect(kept < width, f"vim: dimensions must be below the {width} features")
    offset = -np.linalg.pinv(weight.cpu().numpy().astype(np.float64)) @ bias.cpu().numpy()
    _, axes = _principal_axes(features.cpu().numpy(), offset[None], np.zeros(len(features), int))
    residual_axes, origin = (precise_beside(features, part).float() for part in (axes[:, : width - kept], offset))

    def residual(rows: Tensor) -> Tensor:
        length: Tensor = ((rows - origin) @ residual_axes).norm(dim=1)
        return length

    alpha = F.linear(features, weight, bias).amax(1).mean() / residual(features).mean().clamp_min(1e-12)
    return lambda seen: alpha * residual(seen.features) - seen.logits[:, : model.classes].logsumexp(1)
