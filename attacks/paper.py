"""The six attacks of the DiTing paper."""

from dataclasses import replace

from torch import Tensor

from oodarena.attacks.apgd import apgd
from oodarena.attacks.entry import MOST_TARGETS
from oodarena.attacks.losses import Loss, log_probability, margin, open_targets, own_score
from oodarena.attacks.objective import Worst
from oodarena.attacks.pgd import pgd
from oodarena.attacks.search import Search

PGD_STEPS = 20
APGD_STEPS = 100
RESTARTS = 5


def pgd_attack(search: Search) -> Worst:
    return _by_pgd(search, _confidence(search))


def cw_attack(search: Search) -> Worst:
    return _by_pgd(search, margin)


def apgd_attack(search: Search) -> Worst:
    return _by_apgd(search, _confidence(search), _restarts(search))


def acw_attack(search: Search) -> Worst:
    return _by_apgd(search, margin, _restarts(search))


def targeted_apgd(search: Search) -> Worst:
    return _by_apgd(search, log_probability, search.objective.targets(search.images, MOST_TARGETS))


def targeted_acw(search: Search) -> Worst:
    return _by_apgd(search, margin, search.objective.targets(search.images, MOST_TARGETS))


def _confidence(search: Search) -> Loss:
    """Raising MSP need not move a score such as Mahalanobis, so there the score itself is the loss."""
    return log_probability if search.score_is_probability else own_score


def _restarts(search: Search) -> Tensor:
    return open_targets(search.images)[:, None].expand(-1, RESTARTS)


def _by_pgd(search: Search, loss: Loss) -> Worst:
    threat, images = search.threat, search.images
    start = threat.random_start(images, threat.noise_for(images, search.seeds))
    objective = replace(search.objective, loss=loss)
    return pgd(objective, threat, images, open_targets(images), start, PGD_STEPS, threat.eps / 4)


def _by_apgd(search: Search, loss: Loss, targets: Tensor) -> Worst:
    """One search for each entry of `targets`, which has a row for each image."""
    threat, objective, arms = search.threat, replace(search.objective, loss=loss), targets.shape[1]
    images, aims = search.images.repeat_interleave(arms, 0), targets.flatten()
    starts = threat.random_start(images, threat.noise_for(search.images, search.seeds, arms))
    # Taking each batch through all of its steps keeps its state in the processor's cache.
    parts = objective.batcher.map(
        lambda rows: apgd(objective, threat, images[rows], aims[rows], starts[rows], APGD_STEPS), len(images)
    )
    return Worst.of_parts(parts).over_arms(arms)
