"""Which plots a comparison has, and their files."""

import io
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

from matplotlib import rc_context
from matplotlib.figure import Figure

from oodarena.base.files import file_name, write_bytes
from oodarena.report import plots
from oodarena.report.board import Board
from oodarena.report.colours import colours_of
from oodarena.report.curves import curves_of, families
from oodarena.report.rows import Entry
from oodarena.report.selection import Selection
from oodarena.store.record import WORST

MOST_PLOTTED = 12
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


class Painter:
    """Draws the plots of boards that are seen together, in one set of colours."""

    def __init__(self, boards: Sequence[Board], selection: Selection) -> None:
        self.colours = colours_of(entry.name for board in boards for entry in board.entries)
        self.selection = selection

    def of_board(self, board: Board) -> Iterator[Plot]:
        names, remark = _strongest(board.entries)
        entries = [entry for entry in board.entries if entry.name in names]
        remark += " Of several seeds, the first is drawn." * any(len(entry.members) > 1 for entry in entries)
        kinds: dict[str, Callable[[Figure], str]] = {
            "roc": partial(plots.roc_curves, entries=entries, colours=self.colours),
            "histograms": partial(plots.histograms, entries=entries),
        }
        if board.is_attacked:
            kinds["cost"] = partial(plots.cost, entries=entries, colours=self.colours)
            kinds["wins"] = partial(plots.wins, entries=entries)
        return (_drawn(name, draw, remark) for name, draw in kinds.items())

    def of_family(self, family: Sequence[Board]) -> Iterator[Plot]:
        names, remark = _strongest([entry for board in family for entry in board.entries])
        curves = curves_of(family, self.selection)
        for curve in curves:
            name = "curve" if len(curves) == 1 else f"curve-{file_name(curve.ood_set)}-{curve.metric.name}"
            colours = {name: self.colours[name] for name in names}
            yield _drawn(name, partial(plots.robustness_curve, curve=curve, colours=colours), remark)


def _strongest(entries: Sequence[Entry]) -> tuple[list[str], str]:
    """The names of the rows to draw, and a remark if that is not all."""
    names = list(dict.fromkeys(entry.name for entry in sorted(entries, key=lambda entry: -plots.value(entry, WORST))))
    return names[:MOST_PLOTTED], f" Only the {MOST_PLOTTED} best detectors are drawn." * (len(names) > MOST_PLOTTED)


def _drawn(name: str, draw: Callable[[Figure], str], remark: str) -> Plot:
    with rc_context(STYLE):
        figure = Figure(figsize=(9, 3.7), layout="constrained")
        return Plot(name, draw(figure) + remark, figure)


def save_plots(boards: Sequence[Board], selection: Selection, folder: Path) -> list[Path]:
    painter, paths = Painter(boards, selection), []
    groups = [(board, painter.of_board(board)) for board in boards]
    groups += [(family[0], painter.of_family(family)) for family in families(boards)]
    for number, (board, drawn) in enumerate(groups, start=1):
        prefix = file_name(board.run.info.suite) + f"-{number}" * (len(boards) > 1)
        for plot in drawn:
            for format in ("pdf", "png"):
                paths.append(folder / f"{prefix}-{plot.name}.{format}")
                write_bytes(paths[-1], plot.encoded(format))
    return paths
