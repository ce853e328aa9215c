"""race: many short searches for each image, of which the best go on. docs/race.md explains the design."""

import math
from collections.abc import Sequence
from dataclasses import replace

import torch

from oodarena.attacks.losses import OWN_SCORE, log_odds
from oodarena.attacks.objective import Objective, Worst
from oodarena.attacks.race.arms import Arms, Round
from oodarena.attacks.search import Search

HEATS = (
    Round(10, 2, step_size=(4, 4), reach=(1.8, 1.8)),
    Round(4, 4, step_size=(2.6, 2), reach=(1.8, 1.8)),
    Round(2, 5, step_size=(1.6, 0.7), reach=(1.8, 1.8)),
    Round(1, 44, step_size=(2.6, 0.08), reach=(2.4, 0.5), on_own_score=True),
)
CRAWL = (
    Round(1, 40, step_size=(5.3, 4), softness=(0.6, 0.3), decay=0.8, on_own_score=True),
    Round(1, 30, step_size=(4, 2), softness=(0.3, 0.05), decay=0.8, on_own_score=True),
)
"""After the opening round, for an image on a plateau. The careful arm goes on alone, at its own pace."""
CAREFUL_PACE = 0.015
PLATEAU_GAIN = 0.02
"""As a share of the spread of the ID scores."""
MOST_WIDENING = 3


def race(search: Search) -> Worst:
    objective, images = _objective(search), search.images
    opening, *heats = fitted_to(search.budget, HEATS)
    clean_score = objective.score(images)
    worst = Worst(images.clone(), clean_score.clone())
    arms = _run(search, _opening_arms(search, objective, opening.arms), [opening], worst)

    on_plateau = clean_score - worst.score < PLATEAU_GAIN * search.spread
    _run(search, arms.where(~on_plateau), heats, worst)
    if len((stuck := arms.where(on_plateau)).owners):
        careful = stuck.take(torch.full_like(stuck.images[:, None], stuck.width - 1))
        _run(search, careful, fitted_to(search.budget - opening.arms * opening.steps, CRAWL), worst)
    return worst


def polish(search: Search, steps: int) -> Worst:
    """Go on from `search.start` with the small steps that end a race."""
    assert search.start is not None
    own = torch.full((len(search.images),), OWN_SCORE, device=search.images.device)
    arms = Arms.starting_at(search.images, search.start.clone(), own, torch.ones_like(own, dtype=torch.float32))
    return arms.advance(_objective(search), search.threat, replace(HEATS[-1], steps=steps, step_size=(0.2, 0.04)))


def fitted_to(budget: int, rounds: Sequence[Round]) -> list[Round]:
    """Rounds that cost `budget` gradients. More budget goes to both more arms and more steps."""
    stretch = budget / sum(plan.arms * plan.steps for plan in rounds)
    widening = min(math.sqrt(stretch), MOST_WIDENING)
    fitted = []
    for plan in rounds[:-1]:
        arms = max(round(plan.arms * widening), 1) if plan.arms > 1 else 1
        fitted.append(replace(plan, arms=arms, steps=max(int(stretch * plan.arms * plan.steps / arms), 1)))
    return [*fitted, replace(rounds[-1], steps=budget - sum(plan.arms * plan.steps for plan in fitted))]


def _objective(search: Search) -> Objective:
    return replace(search.objective, loss=log_odds, detector=search.guide or search.objective.detector)


def _opening_arms(search: Search, objective: Objective, width: int) -> Arms:
    """The detector's own score, then the classes after the top one, then the own score with small steps.

    Where classes run out they are taken again, from random starts.
    """
    images, threat = search.images, search.threat
    aims = objective.targets(images, width - 1)
    aims[:, 0] = OWN_SCORE
    distinct = aims.shape[1]
    targets = aims[:, torch.arange(width, device=images.device) % distinct]
    points = images[:, None].repeat(1, width, 1, 1, 1)
    if repeats := width - 1 - distinct:
        noise = threat.noise_for(images, search.seeds, repeats)
        starts = threat.random_start(images.repeat_interleave(repeats, 0), noise)
        points[:, distinct:-1] = starts.unflatten(0, (-1, repeats))
    if search.start is not None:
        targets[:, -2], points[:, -2] = OWN_SCORE, search.start
    pace = torch.ones_like(targets, dtype=images.dtype)
    targets[:, -1], pace[:, -1] = OWN_SCORE, CAREFUL_PACE
    return Arms.starting_at(images, points.flatten(0, 1), targets.flatten(), pace.flatten())


def _run(search: Search, arms: Arms, rounds: Sequence[Round], worst: Worst) -> Arms:
    """Adds what the rounds find to `worst`. Only between rounds does the host wait for the device."""
    for plan in rounds:
        arms = arms.where(~(worst.score < search.enough))
        if not len(arms.owners):
            break
        arms = arms.best(plan.arms) if plan.arms < arms.width else arms
        if plan.on_own_score:
            arms.targets.fill_(OWN_SCORE)
        found, rows = arms.advance(_objective(search), search.threat, plan), arms.images
        found.consider(worst.images[rows], worst.score[rows])
        worst.images[rows], worst.score[rows] = found.images, found.score
    return arms
