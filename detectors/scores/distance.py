"""Scores that measure how far a feature is from the training features."""

import torch
from torch import Tensor
from torch.nn import functional as F

from oodarena.detectors.classifier import Classifier, Pass, Scorer
from oodarena.detectors.expect import expect

RIDGE = 1e-9
"""As a share of the mean variance, so that scaling the features changes nothing."""
BLOCK = 4096


def _second_moment(features: Tensor, centres: Tensor) -> Tensor:
    moment = features.new_zeros(features.shape[1], features.shape[1], dtype=torch.float64)
    for block, centre in zip(features.split(BLOCK), centres.split(BLOCK), strict=True):
        offsets = block.double() - centre
        moment += offsets.T @ offsets
    return moment / len(features)


def mahalanobis(model: Classifier) -> Scorer:
    """Half the squared distance to the nearest class mean, under the covariance that the classes share."""
    features, labels = model.training
    expect((labels >= 0).all(), "mahalanobis needs labelled --id-train images: a folder for each class, or `labels`")
    classes, members = labels.unique(return_inverse=True)
    means = torch.stack([features[labels == label].double().mean(0) for label in classes])
    variances, axes = torch.linalg.eigh(_second_moment(features, means.float()[members]))
    whitening = axes / (variances.clamp_min(0) + RIDGE * variances.mean()).sqrt()
    centres = means @ whitening

    def score(seen: Pass) -> Tensor:
        whitened = seen.features.double() @ whitening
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
    origin = -torch.linalg.pinv(weight.double()) @ bias.double()
    _, axes = torch.linalg.eigh(_second_moment(features, origin.expand_as(features)))
    residual_axes, origin = axes[:, : width - kept].float(), origin.float()

    def residual(rows: Tensor) -> Tensor:
        length: Tensor = ((rows - origin) @ residual_axes).norm(dim=1)
        return length

    alpha = F.linear(features, weight, bias).amax(1).mean() / residual(features).mean().clamp_min(1e-12)
    return lambda seen: alpha * residual(seen.features) - seen.logits[:, : model.classes].logsumexp(1)
