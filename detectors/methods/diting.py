"""DiTing (Zhou et al. 2024): ½[CE(x, y) + CE(x′, ŷ) + CE(o, ŷ) + CE(o′, ŷ)], scored by MSP.

Attacked ID images are trained as outliers. Until the warm-up ends, CE(x, y) takes their weight.
"""

from torch import Tensor
from torch.nn.functional import cross_entropy

from oodarena.attacks.losses import Output
from oodarena.detectors.methods.method import Method, label_loss, pseudo_labels
from oodarena.detectors.methods.step import Step


def escape_rejection(output: Output, targets: Tensor) -> Tensor:
    """Minus the log of the largest reject probability."""
    assert output.logits is not None
    return -output.logits.log_softmax(1)[:, output.classes :].amax(1)


def loss(step: Step) -> Tensor:
    x = step.images
    o, _ = step.outliers.chunk(2)
    o_labels = pseudo_labels(step.peek(o), step.classes, step.generator)
    o_attacked = step.attack_outliers(o, escape_rejection)
    if step.warmed_up:
        x_labels = pseudo_labels(step.peek(x), step.classes, step.generator)
        z_x, z_x_attacked, z_o, z_o_attacked = step.forward(x, step.attack_images(label_loss), o, o_attacked)
        id_term = (cross_entropy(z_x, step.labels) + cross_entropy(z_x_attacked, x_labels)) / 2
    else:
        z_x, z_o, z_o_attacked = step.forward(x, o, o_attacked)
        id_term = cross_entropy(z_x, step.labels)
    return id_term + (cross_entropy(z_o, o_labels) + cross_entropy(z_o_attacked, o_labels)) / 2


METHOD = Method(loss, reject_classes=4, reject_classes_vary=True)
