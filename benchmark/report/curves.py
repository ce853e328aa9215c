"""Robustness curves: figures against the radius, from boards that differ in nothing else."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from oodarena.base.radius import format_radius
from oodarena.report import captions
from oodarena.report.board import Board
from oodarena.report.columns import column, interval_note
from oodarena.report.rows import Entry
from oodarena.report.selection import Selection
from oodarena.report.table import Field, Section, Table
from oodarena.stats.figures import Cell
from oodarena.stats.names import Metric, On
from oodarena.stats.units import PERCENT
from oodarena.store.identity import protocol
from oodarena.store.record import CERTIFIED, MIXED, WORST


class Line(NamedTuple):
    cell: Cell
    points: dict[int, Entry]
    """By the board's place in the family."""

    @property
    def entry(self) -> Entry:
        return next(iter(self.points.values()))


@dataclass(frozen=True)
class Curve:
    family: Sequence[Board]
    ood_set: str
    metric: Metric
    attacks: Sequence[str]

    @property
    def radii(self) -> list[float]:
        return [board.run.info.eps for board in self.family]

    @property
    def quantity(self) -> str:
        first = "Worst-case" if self.attacks[0] == WORST else self.attacks[0]
        return f"{first} {self.metric.title}" + " in %" * (self.metric.kind.unit is PERCENT)

    def label(self, line: Line) -> str:
        """The first attack is named by `quantity`."""
        return captions.row_label(line.entry) + f", {line.cell.attack}" * (line.cell.attack != self.attacks[0])

    def lines(self) -> list[Line]:
        lines: dict[tuple[str, str, Cell], Line] = {}
        for index, board in enumerate(self.family):
            for entry in board.entries:
                for cell in (Cell(self.ood_set, attack, self.metric) for attack in self.attacks):
                    if entry.estimate(cell):
                        lines.setdefault((entry.name, entry.run.source, cell), Line(cell, {})).points[index] = entry
        return list(lines.values())

    def table(self, interval: bool) -> Table:
        lines = self.lines()
        fields = {
            (id(entry), cell): field
            for cell in {line.cell for line in lines}
            for board in self.family
            for entry, field in zip(board.entries, column(board, cell, interval), strict=True)
        }
        rows = [
            [
                Field(self.label(line)),
                *(fields.get((id(line.points.get(index)), line.cell), Field("-")) for index in range(len(self.family))),
            ]
            for line in lines
        ]
        header = ["Detector", *(f"ε = {format_radius(eps)}" for eps in self.radii)]
        return Table(f"{self.quantity}, on {self.ood_set}", header, rows)


def families(boards: Sequence[Board]) -> Iterator[list[Board]]:
    """Boards that differ in nothing but the radius, in rising order."""
    found: dict[tuple[str, ...], list[Board]] = {}
    for board in sorted(boards, key=lambda board: board.run.info.eps):
        found.setdefault(tuple((protocol(board.run) | {"eps": ""}).values()), []).append(board)
    return (family for family in found.values() if len(family) > 1)


def curves_of(family: Sequence[Board], selection: Selection) -> list[Curve]:
    widest = max(family, key=lambda board: len(board.attacks))
    attacks = selection.chosen_attacks(widest, (widest.strongest, CERTIFIED))
    curves = (
        Curve(family, ood_set, metric, attacks)
        for ood_set in selection.chosen_sets(widest, MIXED)
        for metric in selection.chosen_metrics(widest, ["auc"])
        if On.OOD in metric.kind.on
    )
    return [curve for curve in curves if curve.lines()]


def curve_section(family: Sequence[Board], selection: Selection) -> Section:
    info, tables = family[0].run.info, [curve.table(selection.intervals) for curve in curves_of(family, selection)]
    heading = f"{info.suite}: robustness curve, {captions.threat_name(info)}, {captions.attacks_phrase(family[-1])}"
    return Section(heading, tables, interval_note(tables))
