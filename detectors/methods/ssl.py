"""SSL (Mohseni et al. 2020): ID images alone first, then CE(x, y) + 5 CE(o, ŷ)."""

from torch import Tensor
from torch.nn.functional import cross_entropy

from oodarena.detectors.methods.method import Method, pseudo_labels
from oodarena.detectors.methods.step import Step


def loss(step: Step) -> Tensor:
    z_x, z_o = step.forward(step.images, step.outliers)
    return cross_entropy(z_x, step.labels) + 5 * cross_entropy(z_o, pseudo_labels(z_o, step.classes, step.generator))


METHOD = Method(loss, score="reject", reject_classes=5, reject_classes_vary=True, needs_id_only_stage=True)
