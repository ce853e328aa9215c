"""Tables as LaTeX with booktabs. The file compiles alone, and can also be `\\input` into a paper."""

import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import replace

from tabulate import tabulate

from oodarena.report.board import TIE
from oodarena.report.captions import BOLD_LEGEND
from oodarena.report.table import Field, Section, Table, printable

OPENING = r"""% Needs \usepackage{booktabs}. With graphicx too, a wide table shrinks to fit.
% The next line and the last act only when this file is compiled alone.
\expandafter\ifx\csname @nodocument\endcsname\relax\def\oodarenaend{}\else\documentclass{article}\usepackage{booktabs,graphicx}\def\oodarenaend{\end{document}}\begin{document}\mbox{}\fi
\def\oodarenafit#1{\sbox0{#1}\ifdim\wd0>\linewidth\ifdefined\resizebox\resizebox{\linewidth}{!}{\usebox0}\else\makebox[\linewidth]{\usebox0}\fi\else\usebox0\fi}"""  # noqa: E501
MOST_CHARACTERS, MOST_ROWS = 135, 36
CLOSING = r"\oodarenaend"
SYMBOLS = {
    **{character: "\\" + character for character in "&%$#_{}"},
    **{character: f"{{{character}}}" for character in "[]*"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "ε": r"$\varepsilon$",
    "∞": r"$_\infty$",
    "±": r"$\pm$",
    "×": r"$\times$",
    "≈": r"$\approx$",
    "ß": r"\ss{}",
    "ø": r"\o{}",
    "ł": r"\l{}",
    "–": "--",
}
ACCENTS = {
    "\u0300": "`",
    "\u0301": "'",
    "\u0302": "^",
    "\u0303": "~",
    "\u0308": '"',
    "\u030a": "r",
    "\u030c": "v",
    "\u0327": "c",
}


def escaped(text: str) -> str:
    """ASCII that prints the text. A character that pdfLaTeX has no glyph for is shown by its code point."""

    def one(character: str) -> str:
        if character in SYMBOLS or character.isascii():
            return SYMBOLS.get(character, character)
        base, *accents = list(unicodedata.normalize("NFD", character))
        if base.isascii() and len(accents) == 1 and accents[0] in ACCENTS:
            return f"\\{ACCENTS[accents[0]]}{{{base}}}"
        return f"(U+{ord(character):04X})"

    return "".join(map(one, unicodedata.normalize("NFC", printable(text))))


def as_latex(sections: Sequence[Section]) -> str:
    floats = [text for section in sections for table in section.tables for text in _floats(table, section)]
    # LaTeX holds only so many floats at once.
    spaced = [text + "\n\\clearpage" * (number % 12 == 0) for number, text in enumerate(floats, start=1)]
    return "\n\n".join([OPENING, *spaced, CLOSING]) + "\n"


def _floats(table: Table, section: Section) -> Iterator[str]:
    """A table that is too wide is cut into slices, one below the other, and one that is too long is continued."""
    widths = [
        max(len(title), *(len(cell.text) + bool(cell.mark) for cell in cells)) + 2
        for title, *cells in zip(table.header, *table.rows, strict=True)
    ]
    parts = [
        replace(part, rows=part.rows[start : start + MOST_ROWS])
        for part in table.slices(widths, MOST_CHARACTERS)
        for start in range(0, len(part.rows), MOST_ROWS)
    ]
    together = max(MOST_ROWS // (len(table.rows) + 3), 1)
    for start in range(0, len(parts), together):
        whole = [f"{table.title}.", f"{section.heading}.", *section.notes, *[BOLD_LEGEND] * section.has_marks]
        caption = f"{table.title}, continued." if start else " ".join(whole)
        yield "\n".join(
            [
                r"\begin{table*}[tp]",
                rf"\caption{{{escaped(caption)}}}",
                r"\centering\footnotesize\setlength{\tabcolsep}{4pt}\smallskip",
                "\\par\\medskip\n".join(map(_tabular, parts[start : start + together])),
                r"\end{table*}",
            ]
        )


def _tabular(table: Table) -> str:
    def shown(cell: Field) -> str:
        text = escaped(cell.text)
        return rf"\textbf{{{text}}}" + r"\rlap{$^\approx$}" * (cell.mark == TIE) if cell.mark else text

    rows = [[*map(escaped, table.header)], *([shown(cell) for cell in row] for row in table.rows)]
    lines = tabulate(rows, tablefmt="latex_raw", disable_numparse=True).splitlines()
    header, *body = [line for line in lines if line.endswith(r"\\")]
    names = (rf"\multicolumn{{{len(span)}}}{{c}}{{{escaped(name)}}}" if name else "" for name, span in table.spans)
    rules = (rf"\cmidrule(lr){{{span[0] + 1}-{span[-1] + 1}}}" for name, span in table.spans if name)
    groups = [" & ".join(names) + r" \\", " ".join(rules)] * any(table.groups)
    alignment = "l" * table.label_columns + "r" * (len(table.header) - table.label_columns)
    return "\n".join(
        [
            rf"\oodarenafit{{\begin{{tabular}}{{{alignment}}}",
            *(r"\toprule", *groups, header, r"\midrule", *body, r"\bottomrule"),
            r"\end{tabular}}",
        ]
    )
