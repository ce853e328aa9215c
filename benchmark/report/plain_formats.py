"""Tables as terminal text and as Markdown."""

import re
import textwrap
from collections.abc import Iterator, Sequence

from tabulate import tabulate

from oodarena.report.board import BEST, TIE
from oodarena.report.captions import BOLD_LEGEND, TIE_TEST
from oodarena.report.table import Field, Section, Table, printable

WIDTH, GAP = 100, 2
LONGEST_LABEL = 40
TEXT_MARKS = {BEST: "*", TIE: "~"}


def wrapped(text: str) -> str:
    return textwrap.fill(printable(text), WIDTH, subsequent_indent="  ", break_on_hyphens=False)


def as_text(sections: Sequence[Section]) -> str:
    blocks = []
    for section in sections:
        legend = [f"* best in its column; ~ tied for best, {TIE_TEST}."] * section.has_marks
        blocks.append(wrapped(section.heading))
        blocks += [f"{wrapped(table.title)}\n{part}" for table in section.tables for part in _text_parts(table)]
        blocks.append("\n".join(map(wrapped, [*legend, *section.notes])))
    return "\n\n".join(filter(None, blocks)) + "\n"


def _text_parts(table: Table) -> Iterator[str]:
    for part in table.slices([width + GAP for width in _widths(table)], WIDTH + GAP):
        widths, columns = _widths(part), _text_columns(part)
        alignment = ["left"] * part.label_columns + ["right"] * (len(columns) - part.label_columns)
        for column, width, side in zip(columns, widths, alignment, strict=True):
            column[0] = column[0].rjust(width) if side == "right" else column[0]
        rows = list(zip(*columns, strict=True))
        header, *body = tabulate(
            rows, tablefmt="plain", colalign=alignment, disable_numparse=True, preserve_whitespace=True
        ).splitlines()
        groups = (" " * GAP).join(
            f" {printable(name)} ".center(room, "-") if name else " " * room
            for name, span in part.spans
            for room in [sum(widths[index] + GAP for index in span) - GAP]
        )
        lines = [*[groups] * any(part.groups), header, "-" * max(map(len, [header, *body])), *body]
        yield "\n".join(map(str.rstrip, lines))


def _text_columns(table: Table) -> list[list[str]]:
    def column(title: str, *cells: Field) -> list[str]:
        gap = " " * any(cell.mark for cell in cells)
        texts = [textwrap.fill(printable(cell.text), LONGEST_LABEL) + TEXT_MARKS.get(cell.mark, gap) for cell in cells]
        return [printable(title) + gap * bool(table.groups), *texts]

    return list(map(column, table.header, *table.rows))


def _widths(table: Table) -> list[int]:
    """A group's first column grows until the group's name fits above."""
    widths = [max(len(line) for text in column for line in text.split("\n")) for column in _text_columns(table)]
    for name, span in table.spans:
        widths[span[0]] += max(len(name) + 2 - sum(widths[index] + GAP for index in span) + GAP, 0) * bool(name)
    return widths


def as_markdown(sections: Sequence[Section]) -> str:
    blocks = []
    for section in sections:
        legend = [BOLD_LEGEND] * section.has_marks
        blocks.append(f"### {_markdown_text(section.heading)}")
        blocks += [f"{_markdown_text(table.title)}:\n\n{markdown_table(table)}" for table in section.tables]
        blocks.append("\n".join(f"- {_markdown_text(note)}" for note in [*legend, *section.notes]))
    return "\n\n".join(filter(None, blocks)) + "\n"


def markdown_table(table: Table) -> str:
    def shown(cell: Field) -> str:
        text = _markdown_text(cell.text) if cell.number is None else cell.text
        return f"**{text}**" + " ≈" * (cell.mark == TIE) if cell.mark else text

    alignment = ["left"] * table.label_columns + ["right"] * (len(table.header) - table.label_columns)
    rows = [[shown(cell) for cell in row] for row in table.rows]
    header = [f"{name} {table.header[index]}".strip() for name, span in table.spans for index in span]
    return tabulate(rows, [*map(_markdown_text, header)], "pipe", colalign=alignment, disable_numparse=True)


def _markdown_text(text: str) -> str:
    escaped = re.sub(r"[\\`*_\[\]|~$#]|(?<=:)/|(?<=www)\.", r"\\\g<0>", printable(text))
    return escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
