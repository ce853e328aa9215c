"""`bench sweep`."""

from typing import Any

import click

from oodarena.cli.compare import table_options
from oodarena.cli.options import FAILED, UNTRUSTED, emit, given, output_options


@click.command()
@click.argument("file", metavar="FILE.toml")
@click.option("--device", help="Such as cpu or cuda:1. Default: a GPU if there is one.")
@click.option("--quiet", "-q", is_flag=True, help="Show no plan and no progress.")
@table_options
@output_options
def sweep(file: str, device: str | None, quiet: bool, **report: Any) -> None:
    """Train and attack every combination in a file, and compare. Repeat the command to resume.

    The file holds options of `bench run`, and each list is an axis. With a [train] table, which holds options of `bench
    train`, each detector is trained first. Exit status 1 means that some cells failed.

    \b
      suite = "fashion"
      detector = ["acet", "atom"]
      eps = [0.05, 0.1]
      attacks = "fast"
    """
    from oodarena.api.sweep import run_sweep

    report["intervals"] = report["intervals"] or None
    outcome = run_sweep(file, given({"device": device, "quiet": quiet or None}), given(report))
    if outcome.leads:
        emit(outcome.comparison.render(outcome.printed_format), None)
        if outcome.failures:
            click.echo(f"{len(outcome.failures)} cell(s) failed, and are missing from the tables.", err=True)
            raise SystemExit(FAILED)
        if any(run.info.trust.verdict == "untrusted" for run in outcome.comparison.runs):
            raise SystemExit(UNTRUSTED)
