"""Rewrite the leaderboards in the README and the manual from the published runs."""

import re
from dataclasses import replace
from pathlib import Path

from oodarena.report.board import make_boards
from oodarena.report.plain_formats import markdown_table
from oodarena.report.tables import leaderboard
from oodarena.report.threats import threats_table
from oodarena.store.finding import published_runs
from oodarena.store.identity import on_common_images

README = Path(__file__).parents[1] / "README.md"
PAGES = (README, README.with_name("docs") / "threats.md")


def with_current_tables(text: str) -> str:
    def table(match: re.Match[str]) -> str:
        runs = [replace(run, source="run") for run in published_runs() if run.info.suite == match["suite"]]
        runs.sort(key=lambda run: run.folder.name != run.info.label)
        boards = make_boards(runs if match["kind"] == "results" else on_common_images(runs), [], fold=False)
        found = leaderboard(boards[0]) if match["kind"] == "results" else threats_table(boards)
        return f"{match['mark']}{markdown_table(found)}\n"

    return re.sub(r"(?P<mark><!-- (?P<kind>results|threats): (?P<suite>\S+) -->\n)(?:\|.*\n)*", table, text)


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(with_current_tables(page.read_text("utf-8")), "utf-8")
