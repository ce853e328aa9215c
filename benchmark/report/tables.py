"""The tables of `bench compare` and `bench run`, with a column or a row for each attack."""

from collections import Counter
from collections.abc import Iterator, Sequence

from oodarena.attacks.corruptions import ORIGINS
from oodarena.attacks.registry import CORRUPTION
from oodarena.report import captions
from oodarena.report.board import Board
from oodarena.report.columns import ACC, ACCURACY, AUC, MMSP, TPR95, by_detector, column, field, known_columns, section
from oodarena.report.selection import COMPARED_METRICS, DEPLOYED_METRICS, RUN_METRICS, Selection
from oodarena.report.table import Field, Section, Table
from oodarena.stats.figures import BOTH_ATTACKED, BOTH_CERTIFIED, ID_ATTACKED, ID_CERTIFIED, ID_COLUMNS, SIDES, Cell
from oodarena.stats.names import LEVELS, Metric, On, parse_metric
from oodarena.stats.units import SCORE, units_of
from oodarena.store.record import AUTOATTACK, CERTIFIED, CLEAN, ID, MIXED, WORST

ALARMS = parse_metric("false-alarms95")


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
    def auc_of(titles: dict[str, str]) -> dict[str, list[Field]]:
        return known_columns(board, {title: Cell(ood_set, attack, AUC) for title, attack in titles.items()})

    columns = {
        "Acc": column(board, ACCURACY),
        **auc_of({"Clean AUC": CLEAN, "PGD AUC": "pgd"}),
        "Worst AUC": column(board, Cell(ood_set, WORST, AUC), True),
        **auc_of({"Certified AUC": CERTIFIED}),
        "Worst TPR-95": column(board, Cell(ood_set, WORST, TPR95), True),
        "Trust": [Field(entry.verdict) for entry in board.entries],
    }
    return by_detector(board, f"The worst case, on {ood_set}", columns)


def attacked_id_table(board: Board, ood_set: str, interval: bool) -> Iterator[Table]:
    cells = {
        "AUC OOD-attacked": Cell(ood_set, WORST, AUC),
        "AUC ID-attacked": Cell(ood_set, ID_ATTACKED, AUC),
        "AUC both-attacked": Cell(ood_set, BOTH_ATTACKED, AUC),
        ALARMS.title: Cell(ID, ID_ATTACKED, ALARMS),
        "Robust accuracy (AutoAttack)": Cell(ID, AUTOATTACK, ACC),
    }
    if sum(map(board.has, cells.values())) > 1:
        title = f"With attacks on ID images, in %, on {ood_set}"
        yield by_detector(board, title, known_columns(board, cells, interval))
    if ID_CERTIFIED in board.attacks:
        states = (CERTIFIED, ID_CERTIFIED, BOTH_CERTIFIED)
        bounds = [*(Cell(ood_set, state, AUC) for state in states), Cell(ID, ID_CERTIFIED, ALARMS)]
        columns = known_columns(board, dict(zip(cells, bounds, strict=False)), interval)
        yield by_detector(board, f"Certified against attacks on ID images, in %, on {ood_set}", columns)


def corruptions_table(board: Board, ood_set: str) -> Iterator[Table]:
    """Which corruptions the worst cases come from, over all seeds."""
    rows, most = [], 5 if len(board.entries) == 1 else 3
    for entry in board.entries if CORRUPTION in board.attacks else ():
        origins = [ORIGINS[index] for run in entry.runs for index in run.pooled(ood_set).column(WORST)["origin"]]
        for name, count in Counter(name for name, _ in origins).most_common(most):
            share, severity = 100 * count / len(origins), sum(level for each, level in origins if each == name) / count
            numbers = (Field(f"{number:.1f}", number=number) for number in (share, severity))
            rows.append([Field(captions.row_label(entry)), Field(name), *numbers])
    if rows:
        header = ["Detector", "Corruption", "Images in %", "Mean severity"]
        yield Table(f"The corruptions that most often give the worst case, on {ood_set}", header, rows, 2)


def id_cells(metrics: Sequence[Metric]) -> dict[str, Cell]:
    """The cells of those metrics that are about ID images alone."""
    return {
        metric.title + f", {attack}" * (attack != CLEAN): Cell(ID, attack, metric)
        for metric in metrics
        if On.OOD not in metric.kind.on
        for attack in ID_COLUMNS
    }


def _without_a_table(metrics: Sequence[Metric]) -> list[Metric]:
    return [metric for metric in metrics if metric not in (ACC, ALARMS) and metric.kind.unit is not SCORE]


def threshold_table(board: Board, levels: Sequence[float]) -> tuple[Table, list[str]]:
    """With its notes. Each training seed has thresholds of its own."""
    rows, notes = [], []
    for entry in board.entries:
        for member in entry.members:
            name = captions.row_label(entry) if len(entry.members) == 1 else member.run.info.label
            units = units_of(member.run.info.score)
            for level in levels:
                metric = parse_metric(f"threshold{level:g}")
                found = member.estimate(Cell(ID, CLEAN, metric))
                assert found
                words = map(Field, (name, f"{level:g}", units.rule))
                ends = f"[{metric.format(found.low)}, {metric.format(found.high)}]"
                rows.append(
                    [*words, Field(metric.format(found.value), number=found.value), Field(ends, number=found.low)]
                )
                if units.saturates(found.value):
                    notes.append(f"{name}: a softmax in float32 is too coarse for such thresholds. Use float64.")
    header = ["Detector", "N", "Reject if", "Threshold", "95% interval"]
    return Table("Thresholds to deploy, which accept N% of ID images", header, rows, 3), notes


def comparison_section(board: Board, selection: Selection) -> Section:
    metrics, interval = selection.chosen_metrics(board, COMPARED_METRICS), selection.intervals
    attacks = [attack for attack in selection.chosen_attacks(board) if attack not in SIDES]
    detection = [metric for metric in metrics if board.has(Cell(MIXED, CLEAN, metric)) and metric != MMSP]
    tables, notes = list[Table](), list[str]()
    for ood_set in selection.chosen_sets(board, MIXED):
        if detection or ACC in metrics:
            tables.append(detection_table(board, ood_set, detection or [ACC], attacks if detection else [], interval))
        if MMSP in metrics and board.has(Cell(ood_set, CLEAN, MMSP)):
            tables.append(mmsp_table(board, ood_set, attacks, interval))
        tables += [*attacked_id_table(board, ood_set, interval), *corruptions_table(board, ood_set)]
        if WORST in attacks and not (selection.metrics or selection.attacks or interval):
            tables.append(leaderboard(board, ood_set))
    if on_id := known_columns(board, id_cells(_without_a_table(metrics)), interval):
        tables.append(by_detector(board, "On the ID images, in %", on_id))
    if levels := [metric.level for metric in metrics if metric.kind.unit is SCORE]:
        thresholds, notes = threshold_table(board, levels)
        tables.append(thresholds)
    return section(board, tables, metrics, notes)


def run_section(board: Board, selection: Selection) -> Section:
    """One run: a table for each OOD set and the mixture, with the attacks as rows."""
    (entry,) = board.entries
    is_deployed = entry.run.info.threshold is not None  # Its TPR takes the room of the lower levels.
    metrics = selection.chosen_metrics(board, (*COMPARED_METRICS, "gradients") if is_deployed else RUN_METRICS)
    cells = {"Accuracy in %": ACCURACY, "MMSP": Cell(ID, CLEAN, MMSP), **id_cells(_without_a_table(metrics))}
    on_id = known_columns(board, cells, True)
    levels = dict.fromkeys(metric.level for metric in metrics if metric.family in ("tprN", "thresholdN"))
    thresholds, notes = threshold_table(board, list(levels if levels and selection.metrics else LEVELS))
    tables = [*[by_detector(board, "On the ID images", on_id)] * bool(on_id), thresholds]

    on_ood = [metric for metric in metrics if board.has(Cell(MIXED, CLEAN, metric))]
    attacks = [attack for attack in selection.chosen_attacks(board) if attack not in SIDES]
    with_interval = [metric for metric in on_ood if metric in (AUC, TPR95) or metric.name in DEPLOYED_METRICS]
    for ood_set in selection.chosen_sets(board, "all" if len(board.run.ood) > 1 else next(iter(board.run.ood))):
        rows = [
            [
                Field(attack if attack != WORST or entry.verdict == "trusted" else f"worst ({entry.verdict})"),
                *(
                    field(entry, Cell(ood_set, attack, metric), selection.intervals or metric in with_interval)
                    for metric in on_ood
                ),
            ]
            for attack in attacks
        ]
        header = ["Attack", *(metric.title for metric in on_ood)]
        tables.append(Table(f"{captions.row_label(entry)} on {ood_set}", header, rows))
    tables += [*attacked_id_table(board, MIXED, True), *corruptions_table(board, MIXED)]
    shown = [metric for metric in metrics if metric in on_ood or On.OOD not in metric.kind.on]
    return section(board, tables, shown, notes + ["The trust checks passed."] * (entry.verdict == "trusted"))
