"""Runs, compared: as a data frame, or as text in any format."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from oodarena.base.errors import require_choice
from oodarena.report import frames, tables
from oodarena.report.board import Board, make_boards
from oodarena.report.formats import FORMATS
from oodarena.report.latex import as_latex
from oodarena.report.literature import literature_frame, literature_sections
from oodarena.report.plain_formats import as_markdown, as_text
from oodarena.report.selection import Selection
from oodarena.report.table import Section
from oodarena.store.identity import differences
from oodarena.store.record import Run


@dataclass(frozen=True)
class Comparison:
    runs: Sequence[Run]
    selection: Selection
    fill_from: Sequence[Run] = ()
    fold: bool | None = None
    """None folds training seeds in tables, and keeps each run's own rows in data."""
    literature: bool = False

    def boards(self, for_tables: bool = True) -> list[Board]:
        boards = make_boards(self.runs, self.fill_from, for_tables if self.fold is None else self.fold)
        self.selection.check(boards)
        return boards

    @property
    def warning(self) -> str | None:
        """Why the runs are in several tables. Different suites need no explaining."""
        by_suite = [
            [run for run in self.runs if run.info.suite == suite] for suite in {run.info.suite for run in self.runs}
        ]
        groups = by_suite if all(run.source == "published" for run in self.runs) else [list(self.runs)]
        phrases = [phrase for runs in groups for phrase in differences(runs).values()]
        return f"These runs are not ranked together, since they differ in {'; '.join(phrases)}." if phrases else None

    def frame(self) -> pd.DataFrame:
        frame = frames.long_frame(self.boards(for_tables=False), self.selection)
        if self.warning:
            print(self.warning, file=sys.stderr)
        return pd.concat([frame, literature_frame()], ignore_index=True) if self.literature else frame

    def sections(self, boards: Sequence[Board], each_run_alone: bool = False) -> list[Section]:
        section_of = tables.run_section if each_run_alone else tables.comparison_section
        return [
            *([Section(self.warning, [])] if self.warning and not each_run_alone else []),
            *(section_of(board, self.selection) for board in boards),
            *map(tables.curve_section, tables.curves(boards)),
            *(literature_sections() if self.literature else []),
        ]

    def render(self, format: str, detailed: bool = False) -> str:
        """`detailed` gives a lone detector the tables of `bench run`."""
        require_choice("format", format, FORMATS)
        if format in ("csv", "json"):
            return (frames.as_csv if format == "csv" else frames.as_json)(self.frame())
        boards = self.boards()
        if format == "html":
            from oodarena.report.html import as_html

            return as_html(boards, self.selection, self.warning, list(literature_sections()) if self.literature else [])
        sections = self.sections(boards, detailed and all(len(board.entries) == 1 for board in boards))
        return {"text": as_text, "markdown": as_markdown, "latex": as_latex}[format](sections)

    def save_plots(self, folder: Path) -> list[Path]:
        from oodarena.report.plots import save_plots

        return save_plots(self.boards(), folder)
