"""HALO (arXiv 2502.19755):

    CE(x, y) + eta U(o) + beta [KL(x, x′) + eta KL(o, o′)] + gamma CE(x + 2(x′ − x), ỹ).

x′ and o′ ascend their KL, and ỹ is a normally trained network's label for x′.
"""

from torch import Tensor
from torch.nn import functional as F

from oodarena.attacks.losses import Output
from oodarena.detectors.methods import plain
from oodarena.detectors.methods.method import Method, uniform_loss
from oodarena.detectors.methods.step import Step


def divergence(z_clean: Tensor, z_attacked: Tensor) -> Tensor:
    """Each image's KL(p(clean) ‖ p(attacked))."""
    return F.kl_div(z_attacked.log_softmax(1), z_clean.log_softmax(1), reduction="none", log_target=True).sum(1)


def diverge(output: Output, z_clean: Tensor) -> Tensor:
    assert output.logits is not None
    return divergence(z_clean, output.logits)


def loss(step: Step, beta: float = 3.0, eta: float = 2.0, gamma: float = 0.5) -> Tensor:
    step = step.with_longer_steps(2)
    x, (o, _) = step.images, step.outliers.chunk(2)
    x_attacked = step.attack(x, diverge, step.peek(x), step.attacker.id_steps)
    o_attacked = step.attack_outliers(o, diverge, step.peek(o))
    helper_labels = step.stages["teacher"](x_attacked).argmax(1)
    z_x, z_x_attacked, z_helper, z_o, z_o_attacked = step.forward(x, x_attacked, x.lerp(x_attacked, 2), o, o_attacked)
    return (
        F.cross_entropy(z_x, step.labels)
        + eta * uniform_loss(z_o)
        + beta * (divergence(z_x, z_x_attacked).mean() + eta * divergence(z_o, z_o_attacked).mean())
        + gamma * F.cross_entropy(z_helper, helper_labels)
    )


ATTACK = {"outlier_attack_steps": 10}
METHOD = Method(
    loss,
    stages={"teacher": plain.METHOD},
    presets={"small": ATTACK, "paper": ATTACK, "small/cifar10-lite": {"learning_rate": 0.03}},
)
