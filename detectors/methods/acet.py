"""ACET (Hein et al. 2019): CE(x, y) + ½U(o) + ½U(o′), where o′ ascends log MSP."""

from torch import Tensor
from torch.nn.functional import cross_entropy

from oodarena.attacks.losses import log_probability
from oodarena.detectors.methods.method import Method, uniform_loss
from oodarena.detectors.methods.step import Step


def loss(step: Step) -> Tensor:
    clean, others = step.outliers.chunk(2)
    z_x, z_o, z_attacked = step.forward(step.images, clean, step.attack_outliers(others, log_probability))
    return cross_entropy(z_x, step.labels) + (uniform_loss(z_o) + uniform_loss(z_attacked)) / 2


METHOD = Method(loss)
