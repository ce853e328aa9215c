"""`bench compare`."""

from pathlib import Path
from typing import Any

import click

from oodarena.cli.options import emit, given, output_options
from oodarena.report.formats import choose_format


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
    "--fold/--no-fold", default=None, help="Fold training seeds into a mean. Default: except in csv and json."
)
@click.option("--literature", is_flag=True, help="Add other people's published numbers, apart from these.")
@click.option("--plots", metavar="DIR", help="Also save the plots there, as PDF and PNG.")
@output_options
def compare(runs: tuple[str, ...], format: str | None, output: Path | None, **options: Any) -> None:
    """Put runs side by side. With no RUN, takes those in runs/."""
    chosen_format = choose_format(format, output)
    from oodarena.api.compare import render

    emit(render(*runs, format=chosen_format, **given(options)), output)
