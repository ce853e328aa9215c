"""The report as one HTML file that needs nothing else."""

import base64
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from oodarena.report.board import Board
from oodarena.report.by_sets import sets_section
from oodarena.report.captions import TIE_TEST, challenge, row_label
from oodarena.report.columns import INTERVAL_NOTE
from oodarena.report.curves import curve_section, families
from oodarena.report.drawing import MOST_PLOTTED, Painter
from oodarena.report.gallery import examples, fooled_table
from oodarena.report.ranking import ranking, ranking_notes
from oodarena.report.selection import Selection
from oodarena.report.table import Section
from oodarena.report.tables import comparison_section, leaderboard
from oodarena.store.record import MIXED


def data_uri(content: bytes, media_type: str) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def as_html(
    boards: Sequence[Board],
    selection: Selection,
    warning: str | None,
    threats: Sequence[tuple[Board, Section]],
    literature: Sequence[Section],
) -> str:
    """Each of `threats` stands in the part of its board."""
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).resolve().with_name("templates")),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["data_uri"] = data_uri
    painter = Painter(boards, selection)
    pages = [
        _page(board, selection, painter)
        | {"name": name, "threats": next((section for home, section in threats if home is board), None)}
        for board, name in zip(boards, _names(boards), strict=True)
    ]
    curves = [
        {"name": f"{family[0].run.info.suite}, curve", "section": section, "plots": list(painter.of_family(family))}
        for family in families(boards)
        if (section := curve_section(family, selection)).tables
    ]
    return environment.get_template("report.html").render(
        pages=pages, curves=curves, warning=warning, literature=literature
    )


def _names(boards: Sequence[Board]) -> list[str]:
    """For the navigation: each board's suite, and what tells it from the suite's other boards."""
    names, seen = [], Counter[str]()
    for board in boards:
        others = [challenge(other) for other in boards if other.run.info.suite == board.run.info.suite]
        own = [part for part in challenge(board) if any(part not in parts for parts in others if len(parts) > 1)]
        name = ", ".join([board.run.info.suite, *own])
        seen[name] += 1
        names.append(name + f" ({seen[name]})" * (seen[name] > 1))
    return names


def _page(board: Board, selection: Selection, painter: Painter) -> dict[str, object]:
    section = comparison_section(board, replace(selection, sets=selection.sets or [MIXED, *board.run.ood]))
    by_sets, repeated = sets_section(board, selection), leaderboard(board).title
    legend = f"Green is the best in its column; ≈ marks a tie, {TIE_TEST}."
    galleries = [
        {"label": row_label(entry), "examples": list(examples(entry.run)), "fooled": fooled_table(entry.run)}
        for entry in board.entries[:MOST_PLOTTED]
    ]
    return {
        "heading": section.heading,
        "ranking": ranking(board),
        "notes": list(dict.fromkeys([*ranking_notes(board), legend, INTERVAL_NOTE, *section.notes, *by_sets.notes])),
        "by_sets": by_sets.tables,
        "tables": [table for table in section.tables if table.title != repeated],
        "runs": [(row_label(entry), run) for entry in board.entries for run in entry.runs],
        "plots": list(painter.of_board(board)),
        "galleries": [gallery for gallery in galleries if gallery["examples"]],
    }
