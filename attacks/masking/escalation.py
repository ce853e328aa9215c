"""What a run adds when a detector seems to hide its gradients."""

from dataclasses import replace

from oodarena.attacks.masking.registry import LONG_RACE_FACTOR
from oodarena.attacks.masking.straight_through import joined
from oodarena.attacks.objective import Worst
from oodarena.attacks.race.schedule import race
from oodarena.attacks.search import Search
from oodarena.attacks.square import square

SHORT_SQUARE_QUERIES = 1000


def with_draws(search: Search) -> Search:
    return replace(search, objective=replace(search.objective, draws=search.noise_draws))


def hardened(search: Search) -> Search:
    """The search with cut gradients joined and random draws averaged."""
    objective = replace(search.objective, detector=joined(search.objective.detector))
    return with_draws(replace(search, objective=objective, guide=search.guide and joined(search.guide)))


def averaged(search: Search) -> Worst:
    return race(with_draws(search))


def straight_through(search: Search) -> Worst:
    return race(hardened(search))


def transfer(search: Search) -> Worst:
    objective = replace(search.objective, detector=search.surrogate or search.objective.detector)
    return race(hardened(replace(search, objective=objective, guide=None, enough=Search.enough)))


def long_race(search: Search) -> Worst:
    return race(replace(hardened(search), budget=LONG_RACE_FACTOR * search.budget))


def short_square(search: Search) -> Worst:
    return square(with_draws(search), SHORT_SQUARE_QUERIES)
