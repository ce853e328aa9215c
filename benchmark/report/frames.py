"""Figures as a long data frame, and that frame as CSV and JSON."""

from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from oodarena.report.board import Board
from oodarena.report.selection import EXPORTED_METRICS, Selection
from oodarena.store.record import ID

COLUMNS = "detector label source trusted suite norm eps ood_set attack metric value ci_low ci_high n".split()  # noqa: SIM905
TRUSTED = {"trusted": "true", "untrusted": "false", "unchecked": "unchecked"}
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def long_frame(boards: Sequence[Board], selection: Selection) -> pd.DataFrame:
    frame = pd.DataFrame([row for board in boards for row in _rows(board, selection)], columns=COLUMNS)
    frame.attrs["runs"] = [
        str(member.run.folder.absolute()) for board in boards for entry in board.entries for member in entry.members
    ]
    return frame


def _rows(board: Board, selection: Selection) -> Iterator[tuple[Any, ...]]:
    sets = selection.chosen_sets(board, "all")
    for entry in board.entries:
        info = entry.run.info
        about = (info.detector, entry.label, entry.run.source, TRUSTED[entry.verdict], info.suite, info.norm, info.eps)
        for cell in entry.members[0].cells(selection.chosen_metrics(EXPORTED_METRICS)):
            is_chosen = cell.ood_set == ID or (
                cell.ood_set in sets and cell.attack in (selection.attacks or [cell.attack])
            )
            if is_chosen and (found := entry.estimate(cell)):
                yield (*about, cell.ood_set, cell.attack, cell.metric.name, found.value, found.low, found.high, found.n)


def as_csv(frame: pd.DataFrame) -> str:
    """A quote keeps a spreadsheet from taking users' text for a formula."""
    return frame.map(
        lambda value: f"'{value}" if isinstance(value, str) and value.lstrip(" ").startswith(FORMULA_STARTS) else value
    ).to_csv(index=False, lineterminator="\n")


def as_json(frame: pd.DataFrame) -> str:
    return frame.to_json(orient="records", indent=1, double_precision=15, force_ascii=False) + "\n"
