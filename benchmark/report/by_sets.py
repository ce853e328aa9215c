"""`--layout sets`: a row for each method, and a group of columns for each OOD set and for their mean."""

from typing import NamedTuple

from oodarena.report import captions
from oodarena.report.board import Board
from oodarena.report.columns import column, section
from oodarena.report.selection import Selection
from oodarena.report.table import Field, Section, Table
from oodarena.report.tables import id_cells
from oodarena.stats.figures import Cell, Mean
from oodarena.stats.names import On
from oodarena.stats.units import PERCENT
from oodarena.store.record import CERTIFIED, CLEAN, ID, MIXED, WORST

USUAL_METRICS, USUAL_ATTACKS = ("acc", "auc"), (CLEAN, WORST, CERTIFIED)


class Place(NamedTuple):
    group: str
    title: str
    cell: Cell | Mean


def places(board: Board, selection: Selection) -> list[Place]:
    metrics = selection.chosen_metrics(board, USUAL_METRICS)
    on_ood = [metric for metric in metrics if On.OOD in metric.kind.on]
    attacks = selection.chosen_attacks(board, USUAL_ATTACKS)
    titles = {
        (attack, metric): attack if len(on_ood) == 1 else metric.title + f" {attack}" * (len(attacks) > 1)
        for metric in on_ood
        for attack in attacks
    }
    sets = [name for name in selection.chosen_sets(board, "all") if name != MIXED]
    found = [Place(ID, title, cell) for title, cell in id_cells(metrics).items()]
    found += [Place(name, title, Cell(name, *key)) for name in sets for key, title in titles.items()]
    if len(sets) > 1:
        name = "mean of sets" if "mean" in sets else "mean"
        found += [Place(name, title, Mean(tuple(sets), *key)) for key, title in titles.items()]
    if MIXED in selection.sets:
        found += [Place(MIXED, title, Cell(MIXED, *key)) for key, title in titles.items()]
    return [place for place in found if board.has(place.cell)]


def sets_section(board: Board, selection: Selection) -> Section:
    shown = places(board, selection)
    columns = [column(board, place.cell, selection.intervals) for place in shown]
    rows = [[Field(captions.row_label(entry)), *fields] for entry, *fields in zip(board.entries, *columns, strict=True)]
    groups = ["", *("" if place.group == ID else place.group for place in shown)]
    table = Table(_title(shown), ["Detector", *(place.title for place in shown)], rows, groups=groups)
    notes = ["mean: every set counts the same."] * any(isinstance(place.cell, Mean) for place in shown)
    return section(board, [table] * bool(shown), list(dict.fromkeys(place.cell.metric for place in shown)), notes)


def _title(shown: list[Place]) -> str:
    cells = [place.cell for place in shown if place.group != ID]
    if not cells:
        return "On the ID images"
    metrics, attacks = dict.fromkeys(cell.metric for cell in cells), dict.fromkeys(cell.attack for cell in cells)
    names = ", ".join(metric.title + " in %" * (metric.kind.unit is PERCENT) for metric in metrics)
    return f"{names} for each OOD set: {', '.join(attacks)}"
