"""One update's images, and the passes that a method's loss can ask for."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from oodarena.attacks.losses import Loss, Output, open_targets
from oodarena.attacks.objective import Objective
from oodarena.attacks.pgd import pgd
from oodarena.attacks.threats import Threat
from oodarena.detectors.networks.build import PixelInput


@dataclass(frozen=True)
class TrainingAttack:
    threat: Threat
    step_size: float
    id_steps: int
    outlier_steps: int


@dataclass(frozen=True)
class Step:
    images: Tensor
    labels: Tensor
    outliers: Tensor
    """An even number, since some methods attack one half."""
    classes: int
    attacker: TrainingAttack
    """As far as the ramp has come."""
    warmed_up: bool
    generator: torch.Generator
    learning: Callable[[Tensor], Tensor]
    """The network in training mode."""
    frozen: Callable[[Tensor], Tensor]
    """The network with BatchNorm in evaluation mode."""
    model: PixelInput
    """The network behind its normalisation, for what needs its layers."""
    ramp: float = 1
    """Rises from 0 to 1 with the radius."""
    stages: Mapping[str, Callable[[Tensor], Tensor]] = field(default_factory=dict)
    """The frozen networks of the method's earlier stages."""

    @property
    def threat(self) -> Threat:
        return self.attacker.threat

    def with_longer_steps(self, factor: float) -> "Step":
        return replace(self, attacker=replace(self.attacker, step_size=factor * self.attacker.step_size))

    def forward(self, *groups: Tensor) -> tuple[Tensor, ...]:
        """All groups share one pass, so that BatchNorm cannot tell them apart."""
        return tuple(self.learning(torch.cat(groups)).split([len(group) for group in groups]))

    @torch.no_grad()
    def peek(self, images: Tensor) -> Tensor:
        return self.frozen(images)

    def attack_images(self, loss: Loss) -> Tensor:
        return self.attack(self.images, loss, self.labels, self.attacker.id_steps)

    def attack_outliers(self, outliers: Tensor, loss: Loss, targets: Tensor | None = None) -> Tensor:
        targets = open_targets(outliers) if targets is None else targets
        return self.attack(outliers, loss, targets, self.attacker.outlier_steps)

    def attack(self, images: Tensor, loss: Loss, targets: Tensor, steps: int) -> Tensor:
        """PGD from a random start, ascending `loss`."""

        def classify(points: Tensor) -> Output:
            logits = self.frozen(points)
            return Output(-logits[:, 0], logits, self.classes)

        start = self.threat.random_start(images, self.threat.noise(images.shape, self.generator))
        objective = Objective(classify, loss, judge=loss)
        return pgd(objective, self.threat, images, targets, start, steps, self.attacker.step_size).images
