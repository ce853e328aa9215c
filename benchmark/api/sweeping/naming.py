"""Labels for a sweep's cells. They say what sets a row apart from the others of its name, and no more."""

import re
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from os import PathLike, fspath
from pathlib import Path
from typing import Any

from oodarena.api.sweeping.grid import Cell
from oodarena.api.sweeping.keys import Table
from oodarena.base.options import listed
from oodarena.detectors.methods import METHODS, canonical_name

IN_HEADINGS = ("suite", "sets", "threat", "norm", "eps", "quantize", "attacks", "budget")
"""Cells that differ in these stand in different tables, and may share a label."""
NAMING = ("label", "checkpoint", "detector", "model")
SEED = "seed"


@dataclass(frozen=True)
class NamedCell:
    run: Table
    train: Table | None
    label: str | None
    """None leaves it to the run, which then has the label of the single command."""
    title: str
    """For messages: the label, and the cell's place on the other axes."""


def named(cells: Sequence[Cell]) -> list[NamedCell]:
    """Cells that say the same are one."""
    unique = {_identity(options := _options(cell)): (cell, options) for cell in cells}
    namesakes = defaultdict(list)
    for _, options in unique.values():
        namesakes[_base(options)].append(options)
    varying = {base: _varying(group) for base, group in namesakes.items()}
    placing = _varying([options for _, options in unique.values()])
    found = []
    for cell, options in unique.values():
        base = _base(options)
        tagged = [key for key in varying[base] if key in options and key not in (*IN_HEADINGS, SEED, "score")]
        tags = [_tag(key, options[key], [each.get(key) for each in namesakes[base]]) for key in tagged]
        scores = listed(options.get("score", ()))
        # With several scores in one cell, the run adds each one's name itself.
        tags += [_short(scores[0])] if len(scores) == 1 and ("score" in placing or "label" not in options) else []
        seed = options.get(SEED, 0)
        stem, own_seed = re.fullmatch(r"(.*?)(-seed\d+)?", base, re.S).groups("")  # type: ignore[union-attr]
        label = "-".join([stem, *tags]) + (f"-seed{seed}" if seed or SEED in varying[base] else own_seed)
        place = ", ".join(f"{key} = {_text(options[key])}" for key in placing if key in IN_HEADINGS and key in options)
        is_usual = cell.train is None and not tagged and "label" not in options and "=" not in _text(_source(options))
        found.append(NamedCell(cell.run, cell.train, None if is_usual else label, label + f" ({place})" * bool(place)))
    return found


def _options(cell: Cell) -> Table:
    """One table, in which `seed` is that of training and a key of both commands is told apart."""
    run = {"attack_seed" if key == SEED else key: value for key, value in cell.run.items()}
    train = {key: value for key, value in (cell.train or {}).items() if key not in run or run[key] is not value}
    shared = {key: value for key, value in train.items() if key in run or key in IN_HEADINGS}
    own = {key: value for key, value in train.items() if key not in shared}
    return run | own | {f"train_{key}": value for key, value in shared.items()} | {"trained": cell.train is not None}


def _identity(value: Any) -> Hashable:
    if isinstance(value, Mapping):
        return frozenset((key, _identity(each)) for key, each in value.items())
    if isinstance(value, list | tuple):
        return tuple(map(_identity, value))
    return value if isinstance(value, str | int | float | Path | None) else ("object", id(value))


def _varying(tables: Sequence[Table]) -> list[str]:
    names = dict.fromkeys(key for options in tables for key in options)
    return [key for key in names if len({_identity(options.get(key)) for options in tables}) > 1]


def _source(options: Table) -> Any:
    return next(options[key] for key in NAMING if key in options)


def _base(options: Table) -> str:
    source = _source(options)
    if "label" in options:
        return str(source)
    if "checkpoint" in options:
        return Path(fspath(source).removesuffix(".tar")).stem
    return name if (name := canonical_name(_short(source))) in METHODS else _short(source)


def _text(value: Any) -> str:
    if isinstance(value, Mapping):
        return "+".join(map(str, value))
    if isinstance(value, list | tuple):
        return "+".join(map(_text, value))
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str | int | float | PathLike):
        return str(value)
    named = getattr(value, "func", getattr(value, "loss", value))
    settings = (f":{key}={_text(each)}" for key, each in getattr(value, "keywords", {}).items())
    return str(getattr(named, "__name__", type(named).__name__)).strip("<>") + "".join(settings)


def _short(value: Any) -> str:
    """`mine.py:margin:weight=2` is `margin-weight=2`."""
    parts = _text(value).split(":")
    name = max(index for index, part in enumerate(parts) if "=" not in part or index == 0)
    return "-".join(parts[name:])


def _tag(key: str, value: Any, among: Sequence[Any]) -> str:
    """As short as tells the value from the others."""
    distinct = list({_identity(each): each for each in among}.values())
    if key == "trained":
        return "trained" if value else "given"
    for spelling in (_short, _text):
        if len(set(map(spelling, distinct))) == len(distinct):
            return spelling(value) if key in NAMING else f"{key}={spelling(value)}"
    return f"{key}{[*map(_identity, distinct)].index(_identity(value)) + 1}"
