"""The paper's battery on pyautoattack's APGD with its defaults: what speed is measured against."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from pyautoattack.autopgd_base import APGDAttack
from torch import Tensor

from oodarena.attacks.entry import MOST_TARGETS
from oodarena.attacks.losses import Loss, Output, log_probability, margin, open_targets
from oodarena.attacks.paper import APGD_STEPS, RESTARTS, cw_attack, pgd_attack
from oodarena.attacks.search import Search
from oodarena.attacks.square import LIBRARY_NORMS


class LibraryApgd(APGDAttack):
    objective: Loss
    classes: int

    def dlr_loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        return self.objective(Output(logits[:, 0], logits, self.classes), targets)


@dataclass(frozen=True)
class Baseline:
    search: Search

    def apgd(self, loss: Loss, targets: Tensor, restarts: int = 1) -> Tensor:
        """The score of each image that the library returns."""
        objective, threat, images = self.search.objective, self.search.threat, self.search.images

        def logits(points: Tensor) -> Tensor:
            return objective.detector(points).logits

        norm = LIBRARY_NORMS[threat.norm]
        attack = LibraryApgd(logits, APGD_STEPS, norm, restarts, threat.eps, loss="dlr", device=images.device)
        attack.objective, attack.classes = loss, objective.detector(images[:1]).classes
        objective.meter.count(len(images) * restarts * (APGD_STEPS + 1))
        found = objective.batcher.map(
            lambda rows: attack.perturb(images[rows], targets[rows], best_loss=True), len(images)
        )
        return objective.score(torch.cat(found))

    def scores(self) -> Iterator[Tensor]:
        search = self.search
        yield from (attack(search).score for attack in (pgd_attack, cw_attack))
        for loss in (log_probability, margin):
            yield self.apgd(loss, open_targets(search.images), RESTARTS)
            yield from (self.apgd(loss, targets) for targets in search.objective.targets(search.images, MOST_TARGETS).T)
