"""The report as one HTML file that needs nothing else."""

import base64
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from oodarena.report import tables
from oodarena.report.board import Board
from oodarena.report.captions import row_label
from oodarena.report.gallery import examples
from oodarena.report.plots import MOST_PLOTTED, board_plots, curve_plot
from oodarena.report.selection import Selection
from oodarena.report.table import Field, Section


def data_uri(content: bytes, media_type: str) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def as_html(boards: Sequence[Board], selection: Selection, warning: str | None, literature: Sequence[Section]) -> str:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).resolve().with_name("templates")),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["data_uri"] = data_uri
    pages = [_page(board, selection) for board in boards]
    curves = [(tables.curve_section(family), curve_plot(family)) for family in tables.curves(boards)]
    return environment.get_template("report.html").render(
        pages=pages, curves=curves, warning=warning, literature=literature
    )


def _page(board: Board, selection: Selection) -> dict[str, object]:
    leaderboard = tables.leaderboard(board)
    section = tables.comparison_section(board, replace(selection, sets=selection.sets or ["mixed", *board.run.ood]))
    galleries = [(row_label(entry), list(examples(entry.run))) for entry in board.entries[:MOST_PLOTTED]]
    return {
        "section": section,
        "leaderboard": replace(leaderboard, rows=sorted(leaderboard.rows, key=_rank)),
        "tables": [table for table in section.tables if table != leaderboard],
        "runs": [member.run for entry in board.entries for member in entry.members],
        "plots": list(board_plots(board)),
        "galleries": [(label, shown) for label, shown in galleries if shown],
    }


def _rank(row: Sequence[Field]) -> tuple[bool, float]:
    *_, worst_auc, _, trust = row
    return trust.text == "untrusted", -(worst_auc.number or 0)
