"""The tables of `bench compare` and `bench run`."""

import math
from collections.abc import Iterator, Sequence

from oodarena.base.radius import format_radius
from oodarena.report import captions
from oodarena.report.board import Board, Entry
from oodarena.report.selection import COMPARED_METRICS, RUN_METRICS, Selection
from oodarena.report.table import Field, Section, Table
from oodarena.stats.figures import BOTH_ATTACKED, ID_ATTACKED, SIDES, Cell
from oodarena.stats.names import LEVELS, Metric, parse_metric
from oodarena.stats.units import units_of
from oodarena.store.identity import protocol
from oodarena.store.record import AUTOATTACK, CLEAN, ID, MIXED, WORST

ACC, AUC, MMSP, TPR95, ALARMS = map(parse_metric, ("acc", "auc", "mmsp", "tpr95", "false-alarms95"))
ACCURACY = Cell(ID, CLEAN, ACC)
INTERVAL_NOTE = "Brackets are 95% intervals, which include the sampling of ID images."


def field(entry: Entry, cell: Cell, interval: bool = False, mark: str = "") -> Field:
    found, show = entry.estimate(cell), cell.metric.format
    if found is None:
        return Field("-")
    text = show(found.value) + ("" if math.isnan(found.spread) else f"±{show(found.spread)}")
    if interval and not math.isnan(found.low):
        text += f" [{show(found.low)}, {show(found.high)}]"
    return Field(text, mark, found.value)


def column(board: Board, cell: Cell, interval: bool = False) -> list[Field]:
    marks = board.marks(cell) if (cell.ood_set, cell.metric) != (ID, MMSP) else [""] * len(board.entries)
    return [field(entry, cell, interval, mark) for entry, mark in zip(board.entries, marks, strict=True)]


def by_detector(board: Board, title: str, columns: dict[str, list[Field]]) -> Table:
    rows = [
        [Field(captions.row_label(entry)), *fields]
        for entry, *fields in zip(board.entries, *columns.values(), strict=True)
    ]
    return Table(title, ["Detector", *columns], rows)


def _has(board: Board, cell: Cell) -> bool:
    return any(entry.estimate(cell) for entry in board.entries)


def detection_table(
    board: Board, ood_set: str, metrics: Sequence[Metric], attacks: Sequence[str], interval: bool
) -> Table:
    """The paper's first table: accuracy, and each metric under each attack."""
    accuracy = column(board, ACCURACY, interval)
    columns = {
        metric: [column(board, Cell(ood_set, attack, metric), interval) for attack in attacks] for metric in metrics
    }
    rows = [
        [
            Field(captions.row_label(entry)),
            Field(metric.title),
            accuracy[index] if metric == metrics[0] else Field(""),
            *(fields[index] for fields in columns[metric]),
        ]
        for metric in metrics
        for index, entry in enumerate(board.entries)
    ]
    return Table(f"Accuracy and detection in %, on {ood_set}", ["Detector", "Metric", "Acc", *attacks], rows, 2)


def mmsp_table(board: Board, ood_set: str, attacks: Sequence[str], interval: bool) -> Table:
    """The paper's second table."""
    cells = {"ID": Cell(ID, CLEAN, MMSP), **{attack: Cell(ood_set, attack, MMSP) for attack in attacks}}
    columns = {name: column(board, cell, interval) for name, cell in cells.items()}
    return by_detector(board, f"MMSP before and after attack, on {ood_set} (lower is better)", columns)


def leaderboard(board: Board, ood_set: str = MIXED) -> Table:
    columns = {"Acc": column(board, ACCURACY), "Clean AUC": column(board, Cell(ood_set, CLEAN, AUC))}
    if "pgd" in board.attacks:
        columns["PGD AUC"] = column(board, Cell(ood_set, "pgd", AUC))
    columns |= {f"Worst {metric.title}": column(board, Cell(ood_set, WORST, metric), True) for metric in (AUC, TPR95)}
    columns["Trust"] = [Field(entry.verdict) for entry in board.entries]
    return by_detector(board, f"The worst case, on {ood_set}", columns)


def attacked_id_table(board: Board, ood_set: str, interval: bool) -> Iterator[Table]:
    cells = {
        "AUC OOD-attacked": Cell(ood_set, WORST, AUC),
        "AUC ID-attacked": Cell(ood_set, ID_ATTACKED, AUC),
        "AUC both-attacked": Cell(ood_set, BOTH_ATTACKED, AUC),
        ALARMS.title: Cell(ID, ID_ATTACKED, ALARMS),
        "Robust accuracy (AutoAttack)": Cell(ID, AUTOATTACK, ACC),
    }
    columns = {name: column(board, cell, interval) for name, cell in cells.items() if _has(board, cell)}
    if len(columns) > 1:
        yield by_detector(board, f"With attacks on ID images, in %, on {ood_set}", columns)


def threshold_table(board: Board, levels: Sequence[float]) -> Table:
    metrics = [parse_metric(f"threshold{level:g}") for level in levels]
    columns = {f"N = {metric.level:g}": column(board, Cell(ID, CLEAN, metric)) for metric in metrics}
    rules = [Field(units_of(entry.run.info.score).rule) for entry in board.entries]
    return by_detector(board, "Thresholds to deploy, which accept N% of ID images", {"Reject if": rules, **columns})


def comparison_section(board: Board, selection: Selection) -> Section:
    metrics, interval = selection.chosen_metrics(COMPARED_METRICS), selection.intervals
    attacks = [attack for attack in selection.chosen_attacks(board) if attack not in SIDES]
    detection = [metric for metric in metrics if _has(board, Cell(MIXED, CLEAN, metric)) and metric != MMSP]
    tables: list[Table] = []
    for ood_set in selection.chosen_sets(board, MIXED):
        if detection or ACC in metrics:
            tables.append(detection_table(board, ood_set, detection or [ACC], attacks if detection else [], interval))
        if MMSP in metrics and _has(board, Cell(ood_set, CLEAN, MMSP)):
            tables.append(mmsp_table(board, ood_set, attacks, interval))
        tables += attacked_id_table(board, ood_set, interval)
        if WORST in attacks and not (selection.metrics or selection.attacks or interval):
            tables.append(leaderboard(board, ood_set))
    if levels := [metric.level for metric in metrics if metric.family == "thresholdN"]:
        tables.append(threshold_table(board, levels))
    return _section(board, tables, metrics)


def run_section(board: Board, selection: Selection) -> Section:
    """One run: a table for each OOD set and the mixture, with the attacks as rows."""
    (entry,), metrics = board.entries, selection.chosen_metrics(RUN_METRICS)
    metrics = [metric for metric in metrics if _has(board, Cell(MIXED, CLEAN, metric))]
    attacks = [attack for attack in selection.chosen_attacks(board) if attack not in SIDES]
    sets = selection.chosen_sets(board, "all" if len(board.run.ood) > 1 else next(iter(board.run.ood)))
    id_cells = {"Accuracy in %": ACCURACY, "MMSP": Cell(ID, CLEAN, MMSP)}
    id_columns = {name: column(board, cell, True) for name, cell in id_cells.items() if _has(board, cell)}
    tables = [by_detector(board, "On the ID images", id_columns)] if id_columns else []
    tables.append(threshold_table(board, [metric.level for metric in metrics if metric.family == "tprN"] or LEVELS))
    for ood_set in sets:
        rows = [
            [
                Field(attack if attack != WORST or entry.verdict == "trusted" else f"worst ({entry.verdict})"),
                *(
                    field(entry, Cell(ood_set, attack, metric), selection.intervals or metric in (AUC, TPR95))
                    for metric in metrics
                ),
            ]
            for attack in attacks
        ]
        tables.append(
            Table(f"{captions.row_label(entry)} on {ood_set}", ["Attack", *(metric.title for metric in metrics)], rows)
        )
    tables += attacked_id_table(board, MIXED, True)
    passed = ["The trust checks passed."] if entry.verdict == "trusted" else []
    return _section(board, tables, metrics, passed)


def _section(board: Board, tables: list[Table], metrics: Sequence[Metric], extra: Sequence[str] = ()) -> Section:
    has_interval = any(
        cell.number is not None and cell.text.endswith("]") for table in tables for row in table.rows for cell in row
    )
    notes = [*captions.conventions(board, metrics), *[INTERVAL_NOTE] * has_interval, *captions.remarks(board), *extra]
    return Section(captions.heading(board), tables, notes)


def curves(boards: Sequence[Board]) -> Iterator[list[Board]]:
    """Boards that differ in nothing but the radius, in rising order."""
    families: dict[tuple[str, ...], list[Board]] = {}
    for board in sorted(boards, key=lambda board: board.run.info.eps):
        families.setdefault(tuple((protocol(board.run) | {"eps": ""}).values()), []).append(board)
    return (family for family in families.values() if len(family) > 1)


def curve_section(family: Sequence[Board]) -> Section:
    cell, info = Cell(MIXED, WORST, AUC), family[0].run.info
    points = [{captions.row_label(entry): field(entry, cell) for entry in board.entries} for board in family]
    labels = dict.fromkeys(label for at_radius in points for label in at_radius)
    rows = [[Field(label), *(at_radius.get(label, Field("-")) for at_radius in points)] for label in labels]
    header = ["Detector", *(f"ε = {format_radius(board.run.info.eps)}" for board in family)]
    return Section(
        f"{info.suite}: robustness curve, {captions.NORM_NAMES[info.norm]}",
        [Table("Worst-case AUC in %, on mixed", header, rows)],
    )
