"""From figures to the fields, columns and sections of tables."""

import math
from collections.abc import Mapping, Sequence

from oodarena.report import captions
from oodarena.report.board import Board
from oodarena.report.rows import Entry
from oodarena.report.table import Field, Section, Table
from oodarena.stats.figures import Cell, Mean
from oodarena.stats.names import Metric, On, parse_metric
from oodarena.store.record import CLEAN, ID

ACC, AUC, MMSP, TPR95 = map(parse_metric, ("acc", "auc", "mmsp", "tpr95"))
ACCURACY = Cell(ID, CLEAN, ACC)
INTERVAL_NOTE = "Brackets are 95% intervals, which include the sampling of ID images."


def field(entry: Entry, cell: Cell | Mean, interval: bool = False, mark: str = "") -> Field:
    found, show = entry.estimate(cell), cell.metric.format
    if found is None:
        return Field("-")
    text = show(found.value) + ("" if math.isnan(found.spread) else f"±{show(found.spread)}")
    if interval and not math.isnan(found.low):
        text += f" [{show(found.low)}, {show(found.high)}]"
    return Field(text, mark, found.value)


def column(board: Board, cell: Cell | Mean, interval: bool = False) -> list[Field]:
    # A metric's `better` is meant for OOD images, where it has those: a low MMSP on ID images is no merit.
    is_ranked = isinstance(cell, Mean) or cell.ood_set != ID or On.OOD not in cell.metric.kind.on
    marks = board.marks(cell) if is_ranked else [""] * len(board.entries)
    return [field(entry, cell, interval, mark) for entry, mark in zip(board.entries, marks, strict=True)]


def known_columns(board: Board, cells: Mapping[str, Cell | Mean], interval: bool = False) -> dict[str, list[Field]]:
    return {title: column(board, cell, interval) for title, cell in cells.items() if board.has(cell)}


def by_detector(board: Board, title: str, columns: Mapping[str, list[Field]]) -> Table:
    rows = [
        [Field(captions.row_label(entry)), *fields]
        for entry, *fields in zip(board.entries, *columns.values(), strict=True)
    ]
    return Table(title, ["Detector", *columns], rows)


def interval_note(tables: Sequence[Table]) -> list[str]:
    fields = (cell for table in tables for row in table.rows for cell in row)
    return [INTERVAL_NOTE] * any(cell.number is not None and cell.text.endswith("]") for cell in fields)


def section(board: Board, tables: list[Table], metrics: Sequence[Metric], extra: Sequence[str] = ()) -> Section:
    notes = [*captions.conventions(board, metrics), *interval_note(tables), *captions.remarks(board), *extra]
    return Section(captions.heading(board), tables, list(dict.fromkeys(notes)))
