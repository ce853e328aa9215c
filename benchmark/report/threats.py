"""`--layout threats`: a row for each detector, with a column for each threat, from boards that share their images."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from oodarena.attacks.registry import BALL, CORRUPTION, THREATS
from oodarena.report import captions
from oodarena.report.board import Board
from oodarena.report.columns import AUC, column, interval_note
from oodarena.report.rows import Entry
from oodarena.report.selection import Selection
from oodarena.report.table import Field, Section, Table
from oodarena.stats.figures import BOTH_ATTACKED, ID_ATTACKED, Cell
from oodarena.stats.names import Metric, On
from oodarena.stats.units import PERCENT
from oodarena.store.identity import protocol
from oodarena.store.record import CERTIFIED, CLEAN, MIXED, WORST

COLUMNS = {
    "clean": (None, CLEAN),
    "corrupted": (CORRUPTION, WORST),
    "attacked": (BALL, WORST),
    "certified": (BALL, CERTIFIED),
    **{name: (name, WORST) for name in THREATS if name not in (BALL, CORRUPTION)},
    "ID-attacked": (BALL, ID_ATTACKED),
    "both-attacked": (BALL, BOTH_ATTACKED),
}
"""Each with its threat, where None is any, and its attack."""
Row = tuple[str, str, frozenset[str]]


class Source(NamedTuple):
    """A column comes from one board, so that its rows can be ranked."""

    board: Board
    cell: Cell


def gatherings(boards: Sequence[Board]) -> Iterator[list[Board]]:
    """Boards with the same images and radius. A threat without a radius joins each of them."""
    by_images: dict[tuple[str, ...], dict[object, list[Board]]] = {}
    for board in boards:
        info, parts = board.run.info, protocol(board.run)
        radius = (info.norm, info.eps, info.quantize) if THREATS[info.threat].has_radius else None
        images = tuple(parts[name] for name in ("ID images", "OOD sets", "OOD images"))
        by_images.setdefault(images, {}).setdefault(radius, []).append(board)
    for by_radius in by_images.values():
        unbounded = by_radius.pop(None, [])
        yield from ([*group, *unbounded] for group in list(by_radius.values()) or [[]])


def sources(boards: Sequence[Board], ood_set: str, metric: Metric) -> dict[str, Source]:
    """Of several boards that could give a column, the one with the most rows, and then with the most attacks."""
    found = {}
    for title, (threat, attack) in COLUMNS.items():
        cell = Cell(ood_set, attack, metric)
        able = [
            board
            for board in boards
            if threat in (None, board.run.info.threat) and (attack != WORST or board.is_attacked) and board.has(cell)
        ]
        if able:
            board = max(able, key=lambda board: (len(board.entries), len(board.run.info.attacks)))
            found[title] = Source(board, cell)
    return found


def row_of(entry: Entry) -> Row:
    """Namesakes with other weights are other detectors."""
    return entry.name, entry.run.source, frozenset(run.info.fingerprints["weights"] for run in entry.runs)


def rows_of(boards: Sequence[Board]) -> dict[Row, Entry]:
    rows: dict[Row, Entry] = {}
    for entry in (entry for board in boards for entry in board.entries):
        if row_of(entry) not in rows or entry.verdict == "untrusted":
            rows[row_of(entry)] = entry
    return rows


def threats_table(boards: Sequence[Board], ood_set: str = MIXED, metric: Metric = AUC, interval: bool = False) -> Table:
    columns = {
        title: dict(zip(map(row_of, board.entries), column(board, cell, interval), strict=True))
        for title, (board, cell) in sources(boards, ood_set, metric).items()
    }
    rows = [
        [Field(captions.row_label(entry)), *(fields.get(row, Field("-")) for fields in columns.values())]
        for row, entry in rows_of(boards).items()
    ]
    quantity = metric.title + " in %" * (metric.kind.unit is PERCENT)
    return Table(f"{quantity} under each threat, on {ood_set}", ["Detector", *columns], rows)


def shown(boards: Sequence[Board], selection: Selection) -> list[tuple[str, Metric]]:
    metrics = [metric for metric in selection.chosen_metrics(boards[0], ["auc"]) if On.OOD in metric.kind.on]
    return [(ood_set, metric) for ood_set in selection.chosen_sets(boards[0], MIXED) for metric in metrics]


def threats_section(boards: Sequence[Board], selection: Selection) -> Section:
    places = shown(boards, selection)
    tables = [threats_table(boards, ood_set, metric, selection.intervals) for ood_set, metric in places]
    used: dict[str, list[str]] = {}
    for title, source in sources(boards, MIXED, AUC).items():
        if source.cell.attack not in (CLEAN, CERTIFIED):
            used.setdefault(captions.heading(source.board).partition(": ")[2], []).append(title)
    notes = [
        *(f"{', '.join(titles)}: {protocol}." for protocol, titles in used.items()),
        *(note for board in boards for note in captions.conventions(board, [metric for _, metric in places])),
        *interval_note(tables),
        *(note for board in boards for note in captions.remarks(board)),
    ]
    return Section(f"{boards[0].run.info.suite}: every threat", tables, list(dict.fromkeys(notes)))
