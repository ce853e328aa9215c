"""ATD (Azizmalayeri et al. 2022): a discriminator d on the features of a frozen, adversarially trained classifier.

d has the logistic loss of x′ as real, and half that of o′ and half that of a generator's features as fake.
The generator learns, as in the paper.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Self, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from oodarena.attacks.losses import Output
from oodarena.detectors.expect import expect
from oodarena.detectors.methods.method import Method, label_loss
from oodarena.detectors.methods.step import Step

NOISE = 16


def dense(*widths: int) -> nn.Sequential:
    layers = [layer for pair in pairwise(widths) for layer in (nn.Linear(*pair), nn.LeakyReLU(0.2))]
    return nn.Sequential(*layers[:-1])


class ATD(nn.Module):
    """Returns log softmax(z), and −d as a reject class. The log-odds of the reject mass are then −d."""

    def __init__(self, classifier: nn.Module, shape: Sequence[int], width: int = 512) -> None:
        super().__init__()
        expect(width >= 8 and width == int(width), "atd takes a whole width of 8 or more")
        self.classifier, width = classifier.requires_grad_(False).eval(), int(width)
        features = self.classify(next(classifier.parameters()).new_zeros(2, *shape))[1].shape[1]
        self.generator = nn.Sequential(dense(NOISE, width // 2, features), nn.Softplus())
        self.discriminator = dense(features, width, width // 2, width // 4, width // 8, 1)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.classifier.eval()
        return self

    def classify(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The logits, and the input of the last linear layer."""
        heads, seen = [layer for layer in self.classifier.modules() if isinstance(layer, nn.Linear)], list[Tensor]()
        expect(heads, "atd needs a classifier that ends in an nn.Linear")
        with heads[-1].register_forward_pre_hook(lambda layer, inputs: seen.append(inputs[0])):
            logits = self.classifier(images)
        expect(seen and seen[-1].ndim == 2, "atd needs a classifier whose last nn.Linear gives its logits")
        return logits, seen[-1]

    def forward(self, images: Tensor) -> Tensor:
        logits, features = self.classify(images)
        return torch.cat([logits.float().log_softmax(1), -self.discriminator(features).float()], 1)


def seem_fake(output: Output, targets: Tensor) -> Tensor:
    assert output.logits is not None
    return output.logits[:, -1]


def seem_real(output: Output, targets: Tensor) -> Tensor:
    return -seem_fake(output, targets)


def loss(step: Step) -> Tensor:
    step, network = step.with_longer_steps(2), cast(ATD, step.model.network)
    o, _ = step.outliers.chunk(2)
    z_x, z_o = step.forward(step.attack_images(seem_fake), step.attack_outliers(o, seem_real))
    fake = network.generator(torch.randn(len(z_x), NOISE, generator=step.generator, device=z_x.device))
    d_x, d_o, d_fake = -z_x[:, -1], -z_o[:, -1], network.discriminator(fake.detach())
    # One update serves both players: each one's term reaches only its own weights.
    held = {name: weight.detach() for name, weight in network.discriminator.named_parameters()}
    fooling = F.softplus(-torch.func.functional_call(network.discriminator, held, fake)).mean()
    return F.softplus(-d_x).mean() + (F.softplus(d_o).mean() + F.softplus(d_fake).mean()) / 2 + fooling


def adversarial_training(step: Step) -> Tensor:
    """Madry et al. 2018: CE(x′, y)."""
    return F.cross_entropy(step.forward(step.attack_images(label_loss))[0], step.labels)


def adam(network: nn.Module, rate: float) -> torch.optim.Optimizer:
    players = cast(ATD, network)
    return torch.optim.Adam([*players.discriminator.parameters(), *players.generator.parameters()], rate, (0.5, 0.999))


METHOD = Method(
    loss,
    score="reject",
    needs_id_only_stage=True,
    id_only_loss=adversarial_training,
    optimizer=adam,
    join=ATD,
    can_wrap=True,
    presets={
        "small": {
            "outlier_attack_steps": 10,
            "learning_rate": 2e-3,
            "epochs": 2,
            "id_only_epochs": 6,
            "ramp": 0,
            "width": 64,
        },
        "small/fashion": {"epochs": 8, "id_only_epochs": 32, "width": 128},
        "paper": {"outlier_attack_steps": 10, "learning_rate": 1e-4 / 1.5, "epochs": 20, "id_only_epochs": 100},
    },
)
