"""Tables as LaTeX with booktabs. The file compiles alone, and can also be `\\input` into a paper."""

import unicodedata
from collections.abc import Sequence

from tabulate import tabulate

from oodarena.report.board import TIE
from oodarena.report.plain_formats import has_marks
from oodarena.report.table import Field, Section, Table, printable

OPENING = r"""% Needs \usepackage{booktabs}. The next line and the last act only when this file is compiled alone.
\expandafter\ifx\csname @nodocument\endcsname\relax\def\oodarenaend{}\else\documentclass{article}\usepackage{booktabs}\def\oodarenaend{\end{document}}\begin{document}\mbox{}\fi"""  # noqa: E501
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
    tables = [_float(table, section) for section in sections for table in section.tables]
    # LaTeX holds only so many floats at once.
    spaced = [table + "\n\\clearpage" * (number % 12 == 0) for number, table in enumerate(tables, start=1)]
    return "\n\n".join([OPENING, *spaced, CLOSING]) + "\n"


def _float(table: Table, section: Section) -> str:
    def shown(cell: Field) -> str:
        text = escaped(cell.text)
        return rf"\textbf{{{text}}}" + r"$^\approx$" * (cell.mark == TIE) if cell.mark else text

    legend = ["Bold is the best in its column; ≈ marks a tie, by a paired test at the 5% level."] * has_marks(section)
    caption = " ".join([f"{table.title}.", f"{section.heading}.", *section.notes, *legend])
    rows = [[*map(escaped, table.header)], *([shown(cell) for cell in row] for row in table.rows)]
    header, *body = [
        line
        for line in tabulate(rows, tablefmt="latex_raw", disable_numparse=True).splitlines()
        if line.endswith(r"\\")
    ]
    alignment = "l" * table.label_columns + "r" * (len(table.header) - table.label_columns)
    return "\n".join(
        [
            r"\begin{table*}[tp]",
            rf"\caption{{{escaped(caption)}}}",
            r"\centering\footnotesize\setlength{\tabcolsep}{3pt}\smallskip",
            rf"\begin{{tabular}}{{{alignment}}}",
            *(r"\toprule", header, r"\midrule", *body, r"\bottomrule"),
            r"\end{tabular}",
            r"\end{table*}",
        ]
    )
