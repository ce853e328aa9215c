"""In-out (Augustin et al. 2020; Sehwag et al. 2019): CE(x′, y) + U(o′), where o′ ascends log MSP."""

from torch import Tensor
from torch.nn.functional import cross_entropy

from oodarena.attacks.losses import log_probability
from oodarena.detectors.methods.method import Method, label_loss, uniform_loss
from oodarena.detectors.methods.step import Step


def loss(step: Step) -> Tensor:
    outliers, _ = step.outliers.chunk(2)
    z_x, z_o = step.forward(step.attack_images(label_loss), step.attack_outliers(outliers, log_probability))
    return cross_entropy(z_x, step.labels) + uniform_loss(z_o)


METHOD = Method(loss)
