"""From a sweep's tables to its cells: one for each combination of the values on its axes."""

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from oodarena.api.sweeping import keys
from oodarena.api.sweeping.keys import COMPARE, TRAIN, VARIANT, Table
from oodarena.base.errors import InputError, require
from oodarena.loading.methods import default_settings, find_method
from oodarena.run.request import Request

MOST_CELLS = 10_000
OF_THE_WHOLE = ("device", "quiet", "out")
OF_THE_REPORT = ("metrics", "intervals", "format", "output")
"""Options of `bench run` that say how to print."""
NO_AXES = ("ood", "label", "out")
INHERITED = ("detector", "suite", "id_train", "size", "compile")
"""What training takes from above its table."""


@dataclass(frozen=True, eq=False)
class Cell:
    """Options as the user wrote them."""

    run: Table
    train: Table | None


@dataclass(frozen=True)
class Grid:
    cells: list[Cell]
    whole: Table
    """The options that hold for all cells at once."""
    report: Table
    folder: Path


def grid_of(given: Table, place: str, folder: Path) -> Grid:
    top = dict(given)
    report = {key: top.pop(key) for key in OF_THE_REPORT if key in top}
    report |= keys.table(top.pop(COMPARE, {}), f"[{COMPARE}] of {place}")
    whole = {key: top.pop(key) for key in OF_THE_WHOLE if key in top}
    for options, known, where in (
        (report, keys.compare_keys(), f"[{COMPARE}] of {place}"),
        (whole, keys.run_keys(), place),
    ):
        for key, value in options.items():
            keys.require_known(key, known, where)
            keys.require_type(key, value, known[key], where)

    variants = top.pop(VARIANT, [{}])
    require(isinstance(variants, list | tuple) and variants, f"{place}: write each variant as [[{VARIANT}]]")
    cells = [
        cell for variant in variants for cell in _cells(top, keys.table(variant, f"a {VARIANT} of {place}"), place)
    ]
    return Grid(cells, keys.located(whole, folder), keys.located(report, folder), folder)


def _cells(top: Table, variant: Table, place: str) -> Iterator[Cell]:
    for key in variant:
        require(key not in (*OF_THE_WHOLE, *OF_THE_REPORT, COMPARE, VARIANT), f"{place}: a variant cannot set {key}")
    run, where = top | variant, f"[{TRAIN}] of {place}"
    train = None
    if run.pop(TRAIN, False) is not False:
        parts = (part.get(TRAIN) for part in (top, variant))
        train = {key: value for part in parts if part for key, value in _flat(keys.table(part, where)).items()}
        run |= {key: train.pop(key) for key in ("detector", "label") if key in train}
        for key in run.keys() & {"checkpoint", "model", "arch", "normalize"}:
            raise InputError(f"{place}: a cell that is trained takes its {key} from training; put it under [{TRAIN}]")
        for key in train.keys() & {"device", "quiet"}:
            raise InputError(f"{where}: {key} holds for the whole sweep; put it above the first table")
    for key in run:
        keys.require_known(key, keys.run_keys() | dict.fromkeys((TRAIN, COMPARE, VARIANT, *OF_THE_REPORT)), place)
    sets = run["ood"] if isinstance(run.get("ood"), Mapping) else {}
    for name, source in sets.items():
        is_option = str(name).replace("-", "_") in keys.run_keys()
        require(not is_option, f"{place}: {name} = {source!r} stands under [ood]; put options above the first table")
    require(
        "detector" in run or (train is None and run.keys() & {"checkpoint", "model"}),
        f'{place} names nothing to {"measure" if train is None else "train"}; add a line such as detector = "acet"',
    )
    run_axes, train_axes = _axes(run, keys.run_keys(), place), _axes(train or {}, keys.train_keys(), where)
    if "detector" in run_axes:
        run_axes["detector"] = [
            each.detector for given in run_axes["detector"] for each in Request(given).each_detector()
        ]
    count = math.prod(map(len, (*run_axes.values(), *train_axes.values())))
    require(count <= MOST_CELLS, f"{place} has {count:,} cells, past the limit of {MOST_CELLS:,}")
    for options in _combinations(run_axes):
        if train is None:
            yield Cell(options, None)
        else:
            inherited = {key: options[key] for key in INHERITED if key in options}
            rest = {key: value for key, value in options.items() if key != "detector"}
            yield from (Cell(rest, inherited | settings) for settings in _combinations(train_axes))


def _flat(options: Table) -> Table:
    """TOML reads a stage's setting, `stage.epochs = 2`, as a table."""
    flat: Table = {}
    for key, value in options.items():
        inner = _flat(keys.table(value, key)) if isinstance(value, Mapping) else None
        flat |= {key: value} if inner is None else {f"{key}.{name}": each for name, each in inner.items()}
    return flat


def _axes(options: Table, types: Table, place: str) -> dict[str, list[Any]]:
    axes = {}
    for key, given in options.items():
        axes[key] = list(given) if isinstance(given, list | range) and key not in NO_AXES else [given]
        require(axes[key], f"{place}: the list of {key} is empty")
        for value in axes[key] if key in types else ():
            keys.require_type(key, value, types[key], place)
    return axes


def _combinations(axes: Mapping[str, list[Any]]) -> Iterator[Table]:
    """The detector changes slowest, so that each is loaded once and the rows keep the user's order."""
    names = sorted(axes, key=lambda key: key not in ("detector", "checkpoint", "model"))
    return (dict(zip(names, values, strict=True)) for values in product(*(axes[name] for name in names)))


def with_own_settings(grid: Grid, place: str) -> list[Cell]:
    """A key under [train] that is a method's own setting goes to the methods that have it."""
    trained = [cell.train for cell in grid.cells if cell.train]
    own: dict[int, set[str] | None] = {}
    for options in trained:
        if options.keys() - keys.train_keys().keys() and id(options["detector"]) not in own:
            own[id(options["detector"])] = None  # Its cells will fail, and say why.
            with suppress(InputError):
                method = find_method(keys.located(options, grid.folder)["detector"]).method
                own[id(options["detector"])] = {*default_settings(method), *method.stages}
    known = keys.train_keys() | {name: None for names in own.values() for name in names or ()}
    for key in (key for options in trained for key in options if None not in own.values()):
        keys.require_known(key.partition(".")[0], known, f"[{TRAIN}] of {place}")

    def narrowed(options: Table) -> Table:
        others = known.keys() - keys.train_keys().keys() - (own.get(id(options["detector"])) or set())
        return {key: value for key, value in options.items() if key.partition(".")[0] not in others}

    return [Cell(cell.run, cell.train and narrowed(cell.train)) for cell in grid.cells]
