"""`bench compare`."""

from pathlib import Path
from typing import Any

import click

from oodarena.cli.options import emit, given, output_options, stacked
from oodarena.report.formats import LAYOUTS, choose_format

table_options = stacked(
    click.option(
        "--layout",
        metavar="|".join(LAYOUTS),
        help="What the columns are. Default: attacks.",
    ),
    click.option("--only", multiple=True, metavar="GLOB,GLOB", help="Only the rows with these labels, in this order."),
    click.option("--rename", multiple=True, metavar="OLD=NEW", help="Give a row another name. Repeat it for more."),
    click.option("--plots", metavar="DIR", help="Also save the plots there, as PDF and PNG."),
)


@click.command()
@click.argument("runs", nargs=-1, metavar="[RUN]...")
@click.option("--sets", multiple=True, metavar="NAME,NAME|all", help="The OOD sets to show. Default: mixed.")
@click.option(
    "--attacks", multiple=True, metavar="NAME,NAME", help="The columns to show. `worst` still covers every attack."
)
@click.option("--suite", metavar="NAME", help="Only the runs of this suite.")
@click.option(
    "--published/--no-published", default=None, help="Fill in published results. Default: if no RUN is named."
)
@click.option(
    "--fold/--no-fold", default=None, help="Fold training seeds into a mean. Default: except in the long table."
)
@click.option("--literature", is_flag=True, help="Add other people's published numbers, apart from these.")
@table_options
@output_options
def compare(runs: tuple[str, ...], format: str | None, output: Path | None, **options: Any) -> None:
    """Put runs side by side. With no RUN, takes those in runs/."""
    chosen_format = choose_format(format, output)
    from oodarena.api.compare import render

    emit(render(*runs, format=chosen_format, **given(options)), output)
