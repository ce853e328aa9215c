"""Tables as terminal text and as Markdown."""

import re
import textwrap
from collections.abc import Iterator, Sequence

from tabulate import tabulate

from oodarena.report.board import BEST, TIE
from oodarena.report.table import Field, Section, Table, printable

WIDTH = 100
LONGEST_LABEL = 40
TEXT_MARKS = {BEST: "*", TIE: "~"}


def has_marks(section: Section) -> bool:
    return any(cell.mark for table in section.tables for row in table.rows for cell in row)


def wrapped(text: str) -> str:
    return textwrap.fill(printable(text), WIDTH, subsequent_indent="  ", break_on_hyphens=False)


def as_text(sections: Sequence[Section]) -> str:
    blocks = []
    for section in sections:
        legend = ["* best in its column; ~ tied for best, by a paired test at the 5% level."] * has_marks(section)
        blocks.append(wrapped(section.heading))
        blocks += [f"{wrapped(table.title)}\n{part}" for table in section.tables for part in _text_parts(table)]
        blocks.append("\n".join(map(wrapped, [*legend, *section.notes])))
    return "\n\n".join(filter(None, blocks)) + "\n"


def _text_parts(table: Table) -> Iterator[str]:
    """The table, or as many slices of its columns as it takes to fit the width."""
    columns = [_text_column(title, cells) for title, *cells in zip(table.header, *table.rows, strict=True)]
    labels, waiting = columns[: table.label_columns], columns[table.label_columns :]
    while True:
        for count in range(len(waiting), -1, -1):
            rows = list(zip(*labels, *waiting[:count], strict=True))
            alignment = ["left"] * len(labels) + ["right"] * count
            lines = tabulate(
                rows, tablefmt="plain", colalign=alignment, disable_numparse=True, preserve_whitespace=True
            ).splitlines()
            if count <= 1 or max(map(len, lines)) <= WIDTH:
                break
        yield "\n".join([lines[0].rstrip(), "-" * max(map(len, lines)), *map(str.rstrip, lines[1:])])
        if not (waiting := waiting[count:]):
            return


def _text_column(title: str, cells: Sequence[Field]) -> list[str]:
    gap = " " * any(cell.mark for cell in cells)
    texts = [textwrap.fill(printable(cell.text), LONGEST_LABEL) + TEXT_MARKS.get(cell.mark, gap) for cell in cells]
    return [printable(title), *texts]


def as_markdown(sections: Sequence[Section]) -> str:
    blocks = []
    for section in sections:
        legend = ["Bold is the best in its column; ≈ marks a tie, by a paired test at the 5% level."] * has_marks(
            section
        )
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
    return tabulate(rows, [*map(_markdown_text, table.header)], "pipe", colalign=alignment, disable_numparse=True)


def _markdown_text(text: str) -> str:
    escaped = re.sub(r"[\\`*_\[\]|~$#]|(?<=:)/|(?<=www)\.", r"\\\g<0>", printable(text))
    return escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
