"""Figures as a long or a wide data frame, and a frame as CSV and JSON."""

import json
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from oodarena.attacks.registry import BALL
from oodarena.report import threats
from oodarena.report.board import Board
from oodarena.report.by_sets import places
from oodarena.report.rows import Entry
from oodarena.report.selection import EXPORTED_METRICS, Selection
from oodarena.stats.estimates import Estimate
from oodarena.stats.figures import SIDES
from oodarena.stats.fooled import spreadsheet_text
from oodarena.store.record import CLEAN, ID

ABOUT = ["detector", "label", "source", "trusted", "suite", "norm", "eps"]
COLUMNS = [*ABOUT, "ood_set", "attack", "metric", "value", "ci_low", "ci_high", "n", "threat"]
TRUSTED = {"trusted": "true", "untrusted": "false", "unchecked": "unchecked"}


def long_frame(boards: Sequence[Board], selection: Selection, beside: Sequence[Board] = ()) -> pd.DataFrame:
    """Of the boards `beside` the others, only the figures that those cannot give."""
    rows = [row for board in boards for row in _long_rows(board, selection, False)]
    rows += [row for board in beside for row in _long_rows(board, selection, True)]
    return _with_runs(pd.DataFrame(rows, columns=COLUMNS), boards)


def sets_frame(boards: Sequence[Board], selection: Selection) -> pd.DataFrame:
    rows = []
    for board in boards:
        cells = {f"{group}/{cell.attack}/{cell.metric.name}": cell for group, _, cell in places(board, selection)}
        for entry in board.entries:
            row = _wide_row(entry) | {"threat": entry.run.info.threat, "budget": entry.run.info.budget}
            rows.append(row | _figures({name: entry.estimate(cell) for name, cell in cells.items()}, selection))
    return _with_runs(pd.DataFrame(rows), boards)


def threats_frame(boards: Sequence[Board], selection: Selection) -> pd.DataFrame:
    rows = []
    for group in threats.gatherings(boards):
        found: dict[threats.Row, dict[str, Estimate | None]] = defaultdict(dict)
        for ood_set, metric in threats.shown(group, selection):
            for title, (board, cell) in threats.sources(group, ood_set, metric).items():
                for entry in board.entries:
                    found[threats.row_of(entry)][f"{ood_set}/{title}/{metric.name}"] = entry.estimate(cell)
        rows += [_wide_row(entry) | _figures(found[row], selection) for row, entry in threats.rows_of(group).items()]
    return _with_runs(pd.DataFrame(rows), boards)


def _with_runs(frame: pd.DataFrame, boards: Sequence[Board]) -> pd.DataFrame:
    """A run's lineage finds it again after another detector has taken its folder."""
    runs = [run for board in boards for run in board.runs]
    frame.attrs = {"runs": [str(run.folder.absolute()) for run in runs], "lineages": [run.info.lineage for run in runs]}
    return frame


def _about(entry: Entry) -> tuple[Any, ...]:
    info = entry.run.info
    return info.detector, entry.label, entry.run.source, TRUSTED[entry.verdict], info.suite, info.norm, info.eps


def _long_rows(board: Board, selection: Selection, only_new: bool) -> Iterator[tuple[Any, ...]]:
    sets, metrics = selection.chosen_sets(board, "all"), selection.chosen_metrics(board, EXPORTED_METRICS)
    for entry in board.entries:
        about, threat = _about(entry), entry.run.info.threat
        for cell in entry.members[0].cells(metrics):
            if only_new and (cell.attack not in SIDES if threat == BALL else cell.attack == CLEAN):
                continue
            is_chosen = cell.ood_set in sets and cell.attack in (selection.attacks or [cell.attack])
            if (is_chosen or cell.ood_set == ID) and (found := entry.estimate(cell)):
                figure = (found.value, found.low, found.high, found.n)
                yield (*about, cell.ood_set, cell.attack, cell.metric.name, *figure, threat)


def _wide_row(entry: Entry) -> dict[str, Any]:
    return dict(zip(ABOUT, _about(entry), strict=True)) | {"seeds": len(entry.members)}


def _figures(estimates: Mapping[str, Estimate | None], selection: Selection) -> dict[str, float]:
    figures = {}
    for name, found in estimates.items():
        figures[name] = found.value if found else math.nan
        if found and not math.isnan(found.spread):
            figures[f"{name}/std"] = found.spread
        if found and selection.intervals:
            figures |= {f"{name}/ci_low": found.low, f"{name}/ci_high": found.high}
    return figures


def as_csv(frame: pd.DataFrame) -> str:
    return frame.map(spreadsheet_text).rename(columns=spreadsheet_text).to_csv(index=False, lineterminator="\n")


def as_json(frame: pd.DataFrame) -> str:
    """pandas' own writer stops at 15 decimals, which would change a small threshold."""
    rows = [
        {name: None if isinstance(value, float) and not math.isfinite(value) else value for name, value in row.items()}
        for row in frame.to_dict("records")
    ]
    return json.dumps(rows, indent=1, ensure_ascii=False) + "\n"
