"""Runs, compared: as a data frame, or as text in any format."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from oodarena.base.errors import require, require_choice
from oodarena.report import frames, tables
from oodarena.report.board import Board, make_boards
from oodarena.report.by_sets import sets_section
from oodarena.report.captions import heading
from oodarena.report.curves import curve_section, families
from oodarena.report.finding import is_side_run
from oodarena.report.formats import FORMATS
from oodarena.report.latex import as_latex
from oodarena.report.literature import literature_frame, literature_sections
from oodarena.report.plain_formats import as_markdown, as_text
from oodarena.report.rows import matches, stem
from oodarena.report.selection import Selection
from oodarena.report.table import Section
from oodarena.report.threats import gatherings, threats_section
from oodarena.store.identity import differences
from oodarena.store.record import Run

SECTIONS = {"attacks": tables.comparison_section, "sets": sets_section}
WIDE = ("sets", "threats")


@dataclass(frozen=True)
class Comparison:
    runs: Sequence[Run]
    selection: Selection
    fill_from: Sequence[Run] = ()
    fold: bool | None = None
    """None folds training seeds in tables, and keeps each run's own rows in the long table."""
    literature: bool = False
    is_sweep: bool = False
    """Whether the runs were made to differ."""
    _boards: dict[bool, list[Board]] = field(default_factory=dict, init=False, repr=False, compare=False)

    def boards(self, for_tables: bool = True) -> list[Board]:
        fold = for_tables if self.fold is None else self.fold
        if fold not in self._boards:
            boards = make_boards(self.runs, self.fill_from, fold, self.selection.only)
            for pattern in self.selection.only:
                if not any(matches(run, pattern) for board in boards for run in board.runs):
                    everyone = (run for board in make_boards(self.runs, self.fill_from, False) for run in board.runs)
                    require_choice("row in --only,", pattern, dict.fromkeys(map(stem, everyone)))
            self.selection.check(boards)
            self._boards[fold] = self.selection.with_new_names(boards)
        return self._boards[fold]

    def warning(self, boards: Sequence[Board]) -> str | None:
        """Why the runs are in several tables, unless that was plainly intended and the headings show it."""
        phrases = differences([board.run for board in boards])
        rows = [{stem(run) for run in board.runs if run.source != "published"} for board in boards]
        everyone = set[str]().union(*rows)
        is_grid = len(everyone) != 1 and all(names == everyone for names in rows)
        is_curve = set(phrases) == {"eps"} and everyone in rows
        if (self.is_sweep or is_grid or is_curve) and len(set(map(heading, boards))) == len(boards):
            return None
        return (
            f"These runs are not ranked together, since they differ in {'; '.join(phrases.values())}."
            if phrases
            else None
        )

    def frame(self) -> pd.DataFrame:
        layout = self.selection.layout
        require(layout not in WIDE or not self.literature, "--literature fits only the long table; leave out --layout")
        everything = self.boards(for_tables=layout in WIDE)
        main, beside = _parted(everything)
        if layout == "threats":
            return frames.threats_frame(everything, self.selection)
        if warning := self.warning(main):
            print(warning, file=sys.stderr)
        if layout == "sets":
            return frames.sets_frame(main, self.selection)
        frame = frames.long_frame(main, self.selection, beside)
        return pd.concat([frame, literature_frame()], ignore_index=True) if self.literature else frame

    def render(self, format: str, detailed: bool = False) -> str:
        """`detailed` gives a lone detector the tables of `bench run`."""
        require_choice("format", format, FORMATS)
        if format in ("csv", "json"):
            return (frames.as_csv if format == "csv" else frames.as_json)(self.frame())
        boards, literature = _parted(self.boards())[0], list(literature_sections()) if self.literature else []
        threats = [] if detailed else self._threats()
        if format == "html":
            from oodarena.report.html import as_html

            return as_html(boards, self.selection, self.warning(boards), threats, literature)
        sections = [] if self.selection.layout == "threats" else self._sections(boards, detailed)
        sections += [*(section for _, section in threats), *literature]
        return {"text": as_text, "markdown": as_markdown, "latex": as_latex}[format](sections)

    def _sections(self, boards: Sequence[Board], detailed: bool) -> list[Section]:
        is_alone = detailed and all(len(board.entries) == 1 for board in boards)
        section_of = tables.run_section if is_alone else SECTIONS[self.selection.layout]
        warning, curves = self.warning(boards), (curve_section(family, self.selection) for family in families(boards))
        return [
            *([Section(warning, [])] if warning and not is_alone else []),
            *(section_of(board, self.selection) for board in boards),
            *(section for section in curves if section.tables),
        ]

    def _threats(self) -> list[tuple[Board, Section]]:
        """Each with its main board. The default layout has one too, where the runs are under several threats."""
        selection, (main, _) = self.selection, _parted(self.boards())
        is_usual = selection.layout == Selection.layout and not selection.attacks
        return [
            (
                next((board for board in main if any(board is each for each in group)), group[0]),
                threats_section(group, selection),
            )
            for group in gatherings(self.boards())
            if selection.layout == "threats" or (is_usual and len({board.run.info.threat for board in group}) > 1)
        ]

    def save_plots(self, folder: Path) -> list[Path]:
        from oodarena.report.drawing import save_plots

        return save_plots(_parted(self.boards())[0], self.selection, folder)


def _parted(boards: Sequence[Board]) -> tuple[list[Board], list[Board]]:
    """The main boards, and those that were only published beside one. The latter get no tables of their own."""
    led = {
        run.info.suite for board in boards for run in board.runs if run.source == "published" and not is_side_run(run)
    }
    parts: tuple[list[Board], list[Board]] = [], []
    for board in boards:
        parts[board.run.info.suite in led and all(map(is_side_run, board.runs))].append(board)
    return parts
