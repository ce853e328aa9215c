"""`oodarena.compare` and `oodarena.render`."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypedDict, Unpack

import pandas as pd

from oodarena.base.errors import require, require_choice
from oodarena.base.files import PathLike
from oodarena.base.options import listed
from oodarena.report.comparison import Comparison
from oodarena.report.selection import Selection
from oodarena.store.finding import USERS_RUNS, located, published_runs, runs_under
from oodarena.store.record import Run

Runs = PathLike | pd.DataFrame | Sequence["Runs"]
"""Run folders, folders above them, or what `evaluate` returned."""


class Options(TypedDict, total=False):
    """The options of `bench compare`."""

    metrics: str | Sequence[str]
    sets: str | Sequence[str]
    attacks: str | Sequence[str]
    intervals: bool
    layout: str
    only: str | Sequence[str]
    rename: str | Sequence[str] | Mapping[str, str]
    suite: str
    published: bool
    fold: bool
    literature: bool


def compare(*runs: Runs, **options: Unpack[Options]) -> pd.DataFrame:
    """The runs' figures as a long table, or with another `layout` as a wide one.

    With no runs: those in `runs/`, filled in from the published ones.
    """
    return _comparison(runs, options).frame()


def render(*runs: Runs, format: str = "text", plots: PathLike | None = None, **options: Unpack[Options]) -> str:
    """What `bench compare` prints. `plots` names a folder to save the plots in, as PDF and PNG."""
    comparison = _comparison(runs, options)
    text = comparison.render(format)
    if plots is not None:
        comparison.save_plots(Path(plots))
    return text


def folders_of(runs: Runs) -> list[Path]:
    if isinstance(runs, pd.DataFrame):
        require(
            "lineages" in runs.attrs, "this data frame does not come from `evaluate` or `compare`; give run folders"
        )
        return list(map(located, map(Path, runs.attrs["runs"]), runs.attrs["lineages"]))
    return (
        [Path(runs).expanduser()]
        if isinstance(runs, str | os.PathLike)
        else [folder for part in runs for folder in folders_of(part)]
    )


def selection_of(options: Options) -> Selection:
    rename = options.get("rename", ())
    return Selection(
        metrics=listed(options.get("metrics", ())),
        sets=listed(options.get("sets", ())),
        attacks=listed(options.get("attacks", ())),
        intervals=options.get("intervals", False),
        layout=options.get("layout", Selection.layout),
        only=listed(options.get("only", ())),
        rename=[rename] if isinstance(rename, str) else rename,
    )


def comparison_of(runs: Sequence[Run], options: Options, is_sweep: bool = False) -> Comparison:
    own = list({run.folder.resolve(): run for run in runs}.values())
    shipped = published_runs() if options.get("published") else []
    if suite := options.get("suite"):
        require_choice("suite", suite, dict.fromkeys(run.info.suite for run in (*own, *shipped)))
        own, shipped = ([run for run in group if run.info.suite == suite] for group in (own, shipped))
    require(own or shipped, f"there is no finished run in {USERS_RUNS}; make one with `bench run --detector ours`")
    fold, literature = options.get("fold"), options.get("literature", False)
    return Comparison(own or shipped, selection_of(options), shipped if own else [], fold, literature, is_sweep)


def _comparison(runs: Runs, options: Options) -> Comparison:
    for name in options:
        require_choice("option", name, Options.__annotations__)
    if folders := folders_of(runs):
        return comparison_of([run for folder in folders for run in runs_under(folder)], options)
    return comparison_of(runs_under(USERS_RUNS, required=False), {"published": True, **options})
