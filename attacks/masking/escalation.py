"""What a run adds when a detector seems to hide its gradients."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from oodarena.attacks.masking.inner import by_differences
from oodarena.attacks.masking.registry import LONG_RACE_FACTOR
from oodarena.attacks.masking.straight_through import joined, unwrapped
from oodarena.attacks.masking.ways import Survey, Way, along, bypassed, jittered, own
from oodarena.attacks.objective import Worst
from oodarena.attacks.race.schedule import race
from oodarena.attacks.search import Search
from oodarena.attacks.square import square

SHORT_SQUARE_QUERIES = 1000


def averaged(search: Search) -> Worst:
    return race(along(search, own))


def straight_through(search: Search) -> Worst:
    return race(along(search, joined))


def bypass(search: Search) -> Worst:
    return race(along(search, bypassed))


def transfer(search: Search) -> Worst:
    inner = _inner(search)
    return _best(search, inner, lambda way: along(inner, way))


def unwrapped_race(search: Search) -> Worst:
    unranked = _unranked(search)
    return _best(search, _inner(search), lambda way: along(unranked, partial(unwrapped, bypass=way is bypassed)))


def differences(search: Search) -> Worst:
    unguided = replace(search, guide=None)
    return _best(search, _inner(search), lambda way: along(unguided, partial(by_differences, bypass=way is bypassed)))


def smoothed(search: Search) -> Worst:
    return _best(search, search, lambda way: along(search, jittered(search, way)))


def long_race(search: Search) -> Worst:
    return _best(search, search, partial(along, replace(search, budget=LONG_RACE_FACTOR * search.budget)))


def short_square(search: Search) -> Worst:
    return square(along(search, own), SHORT_SQUARE_QUERIES)


def _unranked(search: Search) -> Search:
    """For a score that the ID images' say nothing about."""
    return replace(search, enough=Search.enough, spread=0, id_scores=None, floor=None, score_is_msp=False)


def _inner(search: Search) -> Search:
    objective = replace(search.objective, detector=search.surrogate or search.objective.detector)
    return replace(_unranked(search), objective=objective, guide=None)


def _best(judged: Search, surveyed: Search, searching: Callable[[Way], Search]) -> Worst:
    """A race along each way that is worth following in `surveyed`."""
    worst, judge = Worst.before_search(judged.images), along(judged, own).objective
    for way in Survey.of(surveyed).ways:
        found = race(searching(way)).images
        worst.consider(found, judge.score(found))
    return worst
