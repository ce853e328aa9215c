"""Figures as a long or a wide data frame, and a frame as CSV and JSON."""

import json
import math
from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from oodarena.report.board import Board
from oodarena.report.by_sets import places
from oodarena.report.rows import Entry
from oodarena.report.selection import EXPORTED_METRICS, Selection
from oodarena.stats.fooled import spreadsheet_text
from oodarena.store.record import ID

ABOUT = ["detector", "label", "source", "trusted", "suite", "norm", "eps"]
COLUMNS = [*ABOUT, "ood_set", "attack", "metric", "value", "ci_low", "ci_high", "n", "threat"]
TRUSTED = {"trusted": "true", "untrusted": "false", "unchecked": "unchecked"}


def long_frame(boards: Sequence[Board], selection: Selection) -> pd.DataFrame:
    rows = [row for board in boards for row in _long_rows(board, selection)]
    return _with_runs(pd.DataFrame(rows, columns=COLUMNS), boards)


def wide_frame(boards: Sequence[Board], selection: Selection) -> pd.DataFrame:
    return _with_runs(pd.DataFrame([row for board in boards for row in _wide_rows(board, selection)]), boards)


def _with_runs(frame: pd.DataFrame, boards: Sequence[Board]) -> pd.DataFrame:
    """A run's lineage finds it again after another detector has taken its folder."""
    runs = [run for board in boards for run in board.runs]
    frame.attrs = {"runs": [str(run.folder.absolute()) for run in runs], "lineages": [run.info.lineage for run in runs]}
    return frame


def _about(entry: Entry) -> tuple[Any, ...]:
    info = entry.run.info
    return info.detector, entry.label, entry.run.source, TRUSTED[entry.verdict], info.suite, info.norm, info.eps


def _long_rows(board: Board, selection: Selection) -> Iterator[tuple[Any, ...]]:
    sets, metrics = selection.chosen_sets(board, "all"), selection.chosen_metrics(board, EXPORTED_METRICS)
    for entry in board.entries:
        about, threat = _about(entry), entry.run.info.threat
        for cell in entry.members[0].cells(metrics):
            is_chosen = cell.ood_set in sets and cell.attack in (selection.attacks or [cell.attack])
            if (is_chosen or cell.ood_set == ID) and (found := entry.estimate(cell)):
                figure = (found.value, found.low, found.high, found.n)
                yield (*about, cell.ood_set, cell.attack, cell.metric.name, *figure, threat)


def _wide_rows(board: Board, selection: Selection) -> Iterator[dict[str, Any]]:
    shown = places(board, selection)
    for entry in board.entries:
        row = dict(zip(ABOUT, _about(entry), strict=True))
        row |= {"threat": entry.run.info.threat, "budget": entry.run.info.budget, "seeds": len(entry.members)}
        for group, _, cell in shown:
            name, found = f"{group}/{cell.attack}/{cell.metric.name}", entry.estimate(cell)
            row[name] = found.value if found else math.nan
            if any(len(other.members) > 1 for other in board.entries):
                row[f"{name}/std"] = found.spread if found else math.nan
            if selection.intervals and found:
                row |= {f"{name}/ci_low": found.low, f"{name}/ci_high": found.high}
        yield row


def as_csv(frame: pd.DataFrame) -> str:
    return frame.map(spreadsheet_text).rename(columns=spreadsheet_text).to_csv(index=False, lineterminator="\n")


def as_json(frame: pd.DataFrame) -> str:
    """pandas' own writer stops at 15 decimals, which would change a small threshold."""
    rows = [
        {name: None if isinstance(value, float) and not math.isfinite(value) else value for name, value in row.items()}
        for row in frame.to_dict("records")
    ]
    return json.dumps(rows, indent=1, ensure_ascii=False) + "\n"
