"""`oodarena.sweep`."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import pandas as pd

from oodarena.api.compare import Options, comparison_of, selection_of
from oodarena.api.sweeping import keys
from oodarena.api.sweeping.grid import grid_of, with_own_settings
from oodarena.api.sweeping.naming import named
from oodarena.api.sweeping.work import Task, Work
from oodarena.base.errors import require
from oodarena.base.files import PathLike
from oodarena.base.text_files import read_toml
from oodarena.report.comparison import Comparison
from oodarena.report.formats import choose_format
from oodarena.run.session import Session
from oodarena.store.finding import USERS_RUNS
from oodarena.store.folder import require_not_a_runs_file, write_report


@dataclass(frozen=True)
class Outcome:
    comparison: Comparison
    failures: dict[str, str]
    printed_format: str
    """Text, where the chosen format went to a file."""
    leads: bool


def sweep(file: PathLike | None = None, **options: Any) -> pd.DataFrame:
    """Train and measure every combination of some options, or resume, and return what `compare` would.

    `options` are the keys of a sweep file, and take the place of the file's own. Each list is an axis, `train` and
    `compare` are dicts, and objects may stand for names. `attrs["failed"]` gives the cause for each cell that failed.
    """
    outcome = run_sweep(file, options)
    frame = outcome.comparison.frame()
    frame.attrs["failed"] = outcome.failures
    return frame


def run_sweep(file: PathLike | None, changes: Mapping[str, Any], report: Mapping[str, Any] | None = None) -> Outcome:
    """`report` holds options of `bench compare`, which take the place of the file's."""
    path = None if file is None else Path(file).expanduser()
    place = str(path or "the sweep")
    given = keys.table(read_toml(path, "sweep file") if path else {}, place)
    for key, value in keys.table(changes, place).items():
        is_table = key in (keys.TRAIN, keys.COMPARE) and isinstance(value, Mapping) and isinstance(given.get(key), dict)
        given[key] = keys.table(given[key], place) | keys.table(value, place) if is_table else value
    grid = grid_of(
        {key: value for key, value in given.items() if value is not None}, place, path.parent if path else Path()
    )

    shown = grid.report | ({"format": None} if "output" in (report or {}) else {}) | dict(report or {})
    output, plots = (shown.pop(key, None) for key in ("output", "plots"))
    output = output and Path(output).expanduser()
    format, table_options = choose_format(shown.pop("format", None), output), cast(Options, shown)
    selection_of(table_options)
    if output:
        require_not_a_runs_file(output, None)

    whole = grid.whole
    with Session(whole.get("device"), whole.get("quiet", False), Path(whole.get("out", USERS_RUNS))) as session:
        tasks = [Task(cell) for cell in named(with_own_settings(grid, place))]
        Work(session, tasks, grid.folder).do()
    failures = {task.cell.title: task.failure for task in tasks if task.failure is not None}
    runs = [run for task in tasks for run in task.runs]
    require(runs, _listed(failures, len(tasks)))
    if failures and session.workers.leads:
        print(_listed(failures, len(tasks)), file=sys.stderr)
    comparison = comparison_of(runs, table_options, is_sweep=True)
    if output and session.workers.leads:
        write_report(output, comparison.render(format))
    if plots and session.workers.leads:
        comparison.save_plots(Path(plots).expanduser())
    return Outcome(comparison, failures, "text" if output else format, session.workers.leads)


def _listed(failures: Mapping[str, str], count: int) -> str:
    """Cells that failed for one cause stand together."""
    by_cause: dict[str, list[str]] = {}
    for title, cause in failures.items():
        by_cause.setdefault(cause, []).append(title)
    lines = (f"- {'; '.join(titles)}: {cause}" for cause, titles in by_cause.items())
    return "\n".join([f"{len(failures)} of {count} cells failed. Repeat the command to try them again.", *lines])
