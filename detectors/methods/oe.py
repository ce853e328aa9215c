"""Outlier Exposure (Hendrycks et al. 2019): CE(x, y) + ½U(o)."""

from torch import Tensor
from torch.nn.functional import cross_entropy

from oodarena.detectors.methods.method import Method, uniform_loss
from oodarena.detectors.methods.step import Step


def loss(step: Step) -> Tensor:
    z_x, z_o = step.forward(step.images, step.outliers)
    return cross_entropy(z_x, step.labels) + uniform_loss(z_o) / 2


METHOD = Method(loss)
