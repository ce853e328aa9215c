"""Square (Andriushchenko et al. 2020), a random search that needs no gradient, through pyautoattack."""

from typing import Any

import torch
from pyautoattack.square import SquareAttack
from torch import Tensor

from oodarena.attacks.objective import Worst
from oodarena.attacks.search import Search

QUERIES = 5000
LIBRARY_NORMS = {"linf": "Linf", "l2": "L2"}
SMALLEST_L2_SIDE = 5


class _ScoreSquare(SquareAttack):  # type: ignore[misc]
    def margin_and_loss(self, images: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        score = self.predict(images).nan_to_num(torch.finfo(torch.float32).max).float()
        return torch.ones_like(score), score  # A margin of 0 or less would end the image's search.

    def random_choice(self, shape: Any) -> Tensor:
        """The same signs for every image, so that none depends on its place in the batch."""
        signs: Tensor = super().random_choice([1, *shape[1:]] if len(shape) == 4 else shape)
        return signs.expand(*shape)


def square(search: Search, queries: int = QUERIES) -> Worst:
    threat, images, objective = search.threat, search.images, search.objective
    # The library's L2 tiles need some room. A smaller image is searched in the largest cube inside its ball.
    fits = threat.norm == "linf" or min(images.shape[2:]) >= SMALLEST_L2_SIDE
    norm, eps = (LIBRARY_NORMS[threat.norm], threat.eps) if fits else ("Linf", threat.eps / images[0].numel() ** 0.5)
    attack = _ScoreSquare(objective.score, norm, queries, eps, device=images.device)
    attack.init_hyperparam(images)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(search.common_seed)
        _, found = attack.attack_single_run(images, torch.zeros(len(images), device=images.device))
    found = threat.projection(images)(torch.where(found.isnan(), images, found))
    return Worst(found, objective.score(found))
