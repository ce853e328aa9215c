"""An ordinary classifier: CE(x, y)."""

from torch import Tensor
from torch.nn.functional import cross_entropy

from oodarena.detectors.methods.method import Method
from oodarena.detectors.methods.step import Step


def loss(step: Step) -> Tensor:
    (z_x,) = step.forward(step.images)
    return cross_entropy(z_x, step.labels)


METHOD = Method(loss, uses_outliers=False)
