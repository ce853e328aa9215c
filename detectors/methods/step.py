"""One update's images, and the passes that a method's loss can ask for."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from oodarena.attacks.losses import Loss, Output, open_targets
from oodarena.attacks.objective import Objective
from oodarena.attacks.pgd import pgd
from oodarena.attacks.threats import ball
from oodarena.training.recipe import Recipe


@dataclass(frozen=True)
class Step:
    images: Tensor
    labels: Tensor
    outliers: Tensor
    """An even number, since some methods attack one half."""
    classes: int
    recipe: Recipe
    warmed_up: bool
    generator: torch.Generator
    learning: Callable[[Tensor], Tensor]
    """The network in training mode."""
    frozen: Callable[[Tensor], Tensor]
    """The network with BatchNorm in evaluation mode."""

    def forward(self, *groups: Tensor) -> tuple[Tensor, ...]:
        """All groups share one pass, so that BatchNorm cannot tell them apart."""
        return tuple(self.learning(torch.cat(groups)).split([len(group) for group in groups]))

    @torch.no_grad()
    def peek(self, images: Tensor) -> Tensor:
        return self.frozen(images)

    def attack_images(self, loss: Loss) -> Tensor:
        return self._attack(self.images, loss, self.labels, self.recipe.id_attack_steps)

    def attack_outliers(self, outliers: Tensor, loss: Loss, targets: Tensor | None = None) -> Tensor:
        targets = open_targets(outliers) if targets is None else targets
        return self._attack(outliers, loss, targets, self.recipe.outlier_attack_steps)

    def _attack(self, images: Tensor, loss: Loss, targets: Tensor, steps: int) -> Tensor:
        def classify(points: Tensor) -> Output:
            logits = self.frozen(points)
            return Output(-logits[:, 0], logits, self.classes)

        threat = ball(self.recipe.norm, self.recipe.eps)
        start = threat.random_start(images, threat.noise(images.shape, self.generator))
        objective = Objective(classify, loss, judge=loss)
        return pgd(objective, threat, images, targets, start, steps, self.recipe.attack_step).images
