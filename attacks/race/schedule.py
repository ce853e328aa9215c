"""race: many short searches for each image, of which the best go on. docs/race.md explains the design."""

from contextlib import suppress
from dataclasses import replace

import torch

from oodarena.attacks.losses import OWN_SCORE, log_odds
from oodarena.attacks.objective import Objective, Worst
from oodarena.attacks.race.arms import Arms
from oodarena.attacks.race.opening import CAREFUL, opening_arms
from oodarena.attacks.race.rounds import CRAWL, HEATS, POLISH, fitted
from oodarena.attacks.race.standings import Standings
from oodarena.attacks.search import Search

LEADERS_SHARE = 0.4
"""Of the budget, the most that one arm can spend."""
POLISHING_SHARE = 0.2
PLATEAU_GAIN = 0.02
"""As a share of the spread of the ID scores."""


def race(search: Search) -> Worst:
    if not search.is_on_id:
        return _raced(search)
    # An ID image scores highest on a ridge where several classes tie. Large steps jump across it, and the last small
    # gains pass many OOD scores, of which a search knows nothing. So every image gets a long run of small steps.
    steps = round(POLISHING_SHARE * search.budget)
    worst = _raced(replace(search, budget=search.budget - steps))
    polished = polish(replace(search, start=worst.images), steps)
    worst.consider(polished.images, polished.score)
    return replace(worst, spent=None if worst.spent is None else worst.spent + steps)


def _raced(search: Search) -> Worst:
    objective, steps = _objective(search), round(LEADERS_SHARE * search.budget)
    standings = _opened(search, objective)
    standings.run(fitted(HEATS, steps))

    stakes, best, gain = standings.stakes, standings.worst.score[:, None], standings.gain[:, None]
    crawl = fitted(CRAWL, steps)
    at_stake = stakes.worth(best, gain) - stakes.worth(torch.full_like(best, -torch.inf), gain)
    on_plateau = (gain <= PLATEAU_GAIN * stakes.spread) & (at_stake > stakes.price * crawl[0].steps)
    standings.alive[:], standings.is_reduced[:] = False, False
    standings.alive[:, CAREFUL] = on_plateau[:, 0]
    standings.keep_affordable([plan.steps for plan in crawl])
    standings.run(crawl)
    return replace(standings.worst, spent=standings.spent)


def polish(search: Search, steps: int) -> Worst:
    """Go on from `search.start` with the small steps that end a race, in float32."""
    assert search.start is not None
    points, rows = search.start[:, None].clone(), torch.arange(len(search.start), device=search.start.device)
    own = torch.full_like(rows[:, None], OWN_SCORE)
    arms = Arms(search.images, search.threat, points, own, torch.ones_like(own, dtype=points.dtype), 0 * points)
    objective, plan = replace(_objective(search), reduced=False), replace(POLISH, steps=steps)
    with suppress(Exception):
        return arms.advance(objective, plan, True, rows, 0 * rows)
    return arms.advance(objective, plan, False, rows, 0 * rows)


def _objective(search: Search) -> Objective:
    return replace(search.objective, loss=log_odds, detector=search.guide or search.objective.detector)


def _opened(search: Search, objective: Objective) -> Standings:
    """Give up bfloat16, and then the soft backward pass, if the detector's code fails under them."""
    exact = replace(objective, reduced=False)
    for attempt in (objective, exact) if objective.reduced else (exact,):
        with suppress(Exception):
            return Standings(search, attempt, opening_arms(search, attempt, True), True)
    return Standings(search, exact, opening_arms(search, exact, False), False)
