"""The report's plots."""

import io
import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from matplotlib import colormaps, rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from oodarena.base.files import file_name, write_bytes
from oodarena.base.radius import format_radius
from oodarena.report.board import Board, Entry
from oodarena.report.captions import NORM_NAMES, row_label
from oodarena.report.table import printable
from oodarena.report.tables import AUC, curves
from oodarena.stats.figures import SIDES, Cell
from oodarena.stats.metrics import auc
from oodarena.stats.names import parse_metric
from oodarena.store.record import CLEAN, MIXED, WORST, winners, worst_of

MOST_PLOTTED = 12
ROC_POINTS = 400
COLOURS = [*map(colormaps["tab10"], range(10)), "black", "navy"]
STYLE: dict[Any, Any] = {
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "font.size": 9,
    "pdf.fonttype": 42,
    "svg.hashsalt": "",
}


class Plot(NamedTuple):
    name: str
    caption: str
    figure: Figure

    def encoded(self, format: Literal["svg", "pdf", "png"]) -> bytes:
        buffer = io.BytesIO()
        with rc_context(STYLE):
            self.figure.savefig(buffer, format=format, dpi=150, metadata={"Date": None} if format == "svg" else None)
        return buffer.getvalue()


def _short(entry: Entry) -> str:
    label = printable(row_label(entry))
    return label if len(label) <= 36 else f"{label[:20]}…{label[-15:]}"


def _value(entry: Entry, attack: str, metric: str = "auc") -> float:
    found = entry.estimate(Cell(MIXED, attack, parse_metric(metric)))
    return found.value if found else math.nan


def _attacks(entry: Entry) -> list[str]:
    return [attack for attack in entry.members[0].attacks if attack not in (CLEAN, WORST, *SIDES)]


def _legend(figure: Figure, axes: Axes, labels: Sequence[str]) -> None:
    figure.legend(axes.get_lines()[: len(labels)], labels, loc="outside right center", frameon=False)


def roc_curves(figure: Figure, entries: Sequence[Entry]) -> str:
    figure.set_size_inches(9, 3.7)
    for attack, axes in zip((CLEAN, WORST), figure.subplots(1, 2, sharey=True), strict=True):
        for entry, colour in zip(entries, COLOURS, strict=False):
            ids, oods = np.sort(entry.run.id_scores), np.sort(entry.run.pooled(MIXED).column(attack)["score"])
            cuts = np.unique(
                np.concatenate(
                    [scores[np.linspace(0, len(scores) - 1, ROC_POINTS).astype(int)] for scores in (ids, oods)]
                )
            )
            rejected = [
                np.append(100, 100 - 100 * scores.searchsorted(cuts, "right") / len(scores)) for scores in (ids, oods)
            ]
            axes.plot(*rejected, color=colour)
        axes.plot([0, 100], [0, 100], ":", color="grey", linewidth=0.8)
        axes.set(title="Clean" if attack == CLEAN else "Worst case", xlabel="ID images rejected, %")
    figure.axes[0].set_ylabel("OOD images rejected, %")
    _legend(
        figure,
        figure.axes[0],
        [f"{_short(entry)}: {_value(entry, CLEAN):.1f} → {_value(entry, WORST):.1f}" for entry in entries],
    )
    return "ROC curves on the mixture. The legend gives the AUC, clean and in the worst case."


def histograms(figure: Figure, entries: Sequence[Entry]) -> str:
    columns = min(len(entries), 4)
    rows = math.ceil(len(entries) / columns)
    figure.set_size_inches(9, 0.5 + 2 * rows)
    for index, entry in enumerate(entries, start=1):
        axes, pooled = figure.add_subplot(rows, columns, index), entry.run.pooled(MIXED)
        samples = [entry.run.id_scores, pooled.column(CLEAN)["score"], pooled.column(WORST)["score"]]
        finite = np.concatenate(
            [
                np.quantile(scores[np.isfinite(scores)], [0.002, 0.998])
                for scores in samples
                if np.isfinite(scores).any()
            ]
            or [np.zeros(1)]
        )
        margin = max(1e-6 * np.abs(finite).max(), 1e-12)
        edges = np.linspace(finite.min() - margin, finite.max() + margin, 41)
        for scores, colour in zip(samples, ("grey", "tab:blue", "tab:red"), strict=True):
            axes.stairs(
                np.histogram(scores.astype(float).clip(edges[0], edges[-1]), edges)[0] / len(scores),
                edges,
                fill=True,
                alpha=0.5,
                color=colour,
            )
        units = {"msp": "log-odds of 1 − MSP", "reject": "log-odds of reject mass", "own": "score"}
        axes.set(title=_short(entry), xlabel=units.get(entry.run.info.score, entry.run.info.score), yticks=[])
    figure.legend(
        figure.axes[0].patches,
        ["ID", "OOD, clean", "OOD, worst case"],
        loc="outside lower center",
        ncols=3,
        frameon=False,
    )
    return "Score histograms. Further right means more likely OOD."


def cost(figure: Figure, entries: Sequence[Entry]) -> str:
    figure.set_size_inches(9, 3.7)
    axes = figure.subplots()
    for entry, colour in zip(entries, COLOURS, strict=False):
        attacks = sorted(_attacks(entry), key=lambda attack: _value(entry, attack, "gradients"))
        columns = entry.run.pooled(MIXED).columns
        spent, areas, so_far = [0.0], [_value(entry, CLEAN)], [columns[CLEAN]]
        for attack in attacks:
            so_far.append(columns[attack])
            worst = worst_of(so_far)
            spent.append(float(worst["gradients"].mean()))
            areas.append(auc(entry.run.id_scores, worst["score"]))
        axes.plot(spent, areas, "o-", color=colour, markersize=3, drawstyle="steps-post")
    axes.set_xscale("symlog", linthresh=10, linscale=0.3)
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.set(xlabel="gradients spent on each image", ylabel="worst-case AUC so far, %", ylim=(-2, 102), xlim=(-1, None))
    _legend(figure, axes, [*map(_short, entries)])
    order = ", ".join(sorted(_attacks(entries[0]), key=lambda attack: _value(entries[0], attack, "gradients")))
    return f"AUC against gradients spent, adding the attacks from the cheapest on ({order})."


def wins(figure: Figure, entries: Sequence[Entry]) -> str:
    figure.set_size_inches(9, 1 + 0.32 * len(entries))
    axes, names = (
        figure.subplots(),
        list(dict.fromkeys(attack for entry in entries for attack in (*_attacks(entry), CLEAN))),
    )
    shares = np.zeros((len(names), len(entries)))
    for index, entry in enumerate(entries):
        columns = entry.run.pooled(MIXED).columns
        counts = np.bincount(winners(columns.values()), minlength=len(columns))
        shares[[names.index(attack) for attack in columns], index] = 100 * counts / counts.sum()
    for name, share, left in zip(names, shares, shares.cumsum(0) - shares, strict=True):
        colour = "lightgrey" if name == CLEAN else COLOURS[names.index(name) % len(COLOURS)]
        axes.barh(range(len(entries)), share, left=left, color=colour, label="none" if name == CLEAN else name)
    axes.set_yticks(range(len(entries)), [*map(_short, entries)])
    axes.set(xlabel="share of OOD images, %", xlim=(0, 100), ylim=(len(entries) - 0.5, -0.5))
    figure.legend(loc="outside upper center", ncols=8, frameon=False)
    return "Which attack found each image's worst case. The earlier attack wins a tie."


def robustness_curve(figure: Figure, family: Sequence[Board]) -> str:
    figure.set_size_inches(9, 3.7)
    axes, lines = figure.subplots(), dict[str, list[tuple[float, ...]]]()
    for board in family:
        for entry in board.entries:
            if found := entry.estimate(Cell(MIXED, WORST, AUC)):
                lines.setdefault(_short(entry), []).append((board.run.info.eps, found.value, found.low, found.high))
    for points, colour in zip(lines.values(), COLOURS, strict=False):
        radii, values, lows, highs = zip(*points, strict=True)
        axes.plot(radii, values, "o-", color=colour, markersize=3)
        axes.fill_between(radii, lows, highs, color=colour, alpha=0.15, linewidth=0)
    ticks = [board.run.info.eps for board in family]
    axes.set_xticks(ticks, [*map(format_radius, ticks)])
    axes.set(xlabel=f"radius ε, {NORM_NAMES[family[0].run.info.norm]}", ylabel="worst-case AUC, %", ylim=(-2, 102))
    _legend(figure, axes, list(lines)[:MOST_PLOTTED])
    return "Robustness curve on the mixture, with 95% intervals."


def _drawn(name: str, draw: Callable[[Figure], str], remark: str = "") -> Plot:
    with rc_context(STYLE):
        figure = Figure(layout="constrained")
        return Plot(name, draw(figure) + remark, figure)


def board_plots(board: Board) -> Iterator[Plot]:
    strongest = sorted(board.entries, key=lambda entry: -_value(entry, WORST))[:MOST_PLOTTED]
    entries = [entry for entry in board.entries if any(entry is other for other in strongest)]
    remark = f" Only the {MOST_PLOTTED} best detectors are drawn." * (len(entries) < len(board.entries))
    remark += " Of several seeds, the first is drawn." * any(len(entry.members) > 1 for entry in entries)
    kinds = {"roc": roc_curves, "histograms": histograms} | (
        {"cost": cost, "wins": wins} if _attacks(entries[0]) else {}
    )
    return (_drawn(name, partial(draw, entries=entries), remark) for name, draw in kinds.items())


def curve_plot(family: Sequence[Board]) -> Plot:
    return _drawn("curve", partial(robustness_curve, family=family))


def save_plots(boards: Sequence[Board], folder: Path) -> list[Path]:
    groups = [(board, board_plots(board)) for board in boards] + [
        (family[0], iter([curve_plot(family)])) for family in curves(boards)
    ]
    paths: list[Path] = []
    for number, (board, plots) in enumerate(groups, start=1):
        prefix = file_name(board.run.info.suite) + f"-{number}" * (len(boards) > 1)
        for plot in plots:
            for format in ("pdf", "png"):
                paths.append(folder / f"{prefix}-{plot.name}.{format}")
                write_bytes(paths[-1], plot.encoded(format))
    return paths
