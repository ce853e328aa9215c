"""ATOM (Chen et al. 2021): CE(x, y) + ½CE(o, K+1) + ½CE(o′, K+1), on mined outliers."""

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from oodarena.detectors.methods.method import Method, label_loss
from oodarena.detectors.methods.step import Step


def loss(step: Step) -> Tensor:
    clean, others = step.outliers.chunk(2)
    reject = torch.full((len(clean),), step.classes, device=clean.device)
    z_x, z_o, z_attacked = step.forward(step.images, clean, step.attack_outliers(others, label_loss, reject))
    return cross_entropy(z_x, step.labels) + (cross_entropy(z_o, reject) + cross_entropy(z_attacked, reject)) / 2


METHOD = Method(loss, score="reject", reject_classes=1, mines_outliers=True)
