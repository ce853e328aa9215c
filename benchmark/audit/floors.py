"""Floors as users type them. A slip in one must not become a pass."""

import math
from collections.abc import Iterable, Mapping

from oodarena.base.errors import require
from oodarena.base.radius import parse_fraction
from oodarena.stats.figures import Cell
from oodarena.stats.names import parse_metric
from oodarena.stats.units import PERCENT

Floors = Mapping[str, float | str] | Iterable[str]
"""Each cell's limit, or texts such as `auc=40`."""


def parse_floors(given: Floors) -> dict[Cell, float]:
    floors: dict[Cell, float] = {}
    for name, value in (
        given.items() if isinstance(given, Mapping) else map(_pair, [given] if isinstance(given, str) else given)
    ):
        cell = parse_cell(name)
        require(cell not in floors, f"--floor gives the cell {cell} twice; keep one")
        floors[cell] = _limit(cell, str(value).strip(), f"--floor {name}={value}")
    return floors


def parse_cell(text: str) -> Cell:
    """[[SET/]ATTACK/]METRIC, by default the worst case on the mixture."""
    *place, name = text.strip().rsplit("/", 2)
    metric = parse_metric(name)
    ood_set, attack = [*metric.kind.home[: 2 - len(place)], *place]
    return Cell(ood_set, attack, metric)


def _pair(text: str) -> tuple[str, str]:
    name, equals, value = text.rpartition("=")
    require(equals, f"--floor {text} needs a value, as in auc=40")
    return name, value


def _limit(cell: Cell, text: str, subject: str) -> float:
    kind, says_percent = cell.metric.kind, text.endswith("%")
    limit, unit = parse_fraction(text.removesuffix("%")), kind.unit
    require(kind.better, f"{subject}: {cell.metric.name} is neither better high nor low, so it has no floor")
    require(
        math.isfinite(limit) and unit.low <= limit <= unit.high and (unit is PERCENT or not says_percent),
        f"{subject}: {cell.metric.name} is a number from {unit.low:g} to {unit.high:g} ({unit.name})",
    )
    require(
        says_percent or not (unit is PERCENT and kind.better > 0 and 0 < limit < 1),
        f"{subject}: {cell.metric.name} is in percent; write {100 * limit:g}, or {limit:g}% if that is meant",
    )
    return limit
