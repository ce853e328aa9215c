"""Rewrite the README's tables from the published runs."""

import re
from dataclasses import replace
from pathlib import Path

from oodarena.report.board import make_boards
from oodarena.report.plain_formats import markdown_table
from oodarena.report.tables import leaderboard
from oodarena.store.finding import published_runs

README = Path(__file__).parents[1] / "README.md"


def with_current_tables(text: str) -> str:
    def table(match: re.Match[str]) -> str:
        runs = [replace(run, source="run") for run in published_runs() if run.info.suite == match["suite"]]
        (board,) = make_boards(runs, [], fold=False)
        return f"{match['mark']}{markdown_table(leaderboard(board))}\n"

    return re.sub(r"(?P<mark><!-- results: (?P<suite>\S+) -->\n)(?:\|.*\n)*", table, text)


if __name__ == "__main__":
    README.write_text(with_current_tables(README.read_text("utf-8")), "utf-8")
