"""`bench check` and `bench verify`."""

from typing import TYPE_CHECKING, Any

import click

from oodarena.cli.options import FAILED, emit, given, model_options

if TYPE_CHECKING:
    import pandas as pd


def _conclude(outcomes: "pd.DataFrame", failures_only: bool = False) -> None:
    from oodarena.audit.outcomes import outcomes_text

    emit(outcomes_text(outcomes, failures_only), None)
    if not outcomes["passed"].all():
        raise SystemExit(FAILED)


@click.command()
@click.argument("run", required=False)
@click.option("--against", metavar="BASELINE", help="Fail where RUN is worse than this run, beyond noise.")
@click.option(
    "--floor",
    multiple=True,
    metavar="[[SET/]ATTACK/]METRIC=VALUE",
    help="Fail below this, such as auc=40 for the worst case on the mixture. Repeatable.",
)
@click.option("--junit", metavar="FILE", help="Also write the outcome as JUnit XML.")
@click.option("--suite", metavar="NAME", help="With no RUN: only this suite's published results.")
@click.option("--detector", metavar="NAME", help="With no RUN: only this detector's.")
@click.option("-n", metavar="N|all", help="With no RUN: the nested sample to measure again.")
@click.option("--device", help="With no RUN: where to measure.")
def check(run: str | None, floor: tuple[str, ...], **options: Any) -> None:
    """Gate RUN on a baseline and on floors. With no RUN, measure the published results again."""
    from oodarena.api.check import check

    _conclude(check(run, floors=floor, **given(options)), failures_only=run is None)


@click.command()
@click.argument("run")
@model_options
@click.option("--arch", metavar="FILE.py:NAME", help="The network, if it is your own code.")
@click.option("--score", metavar="FILE.py:NAME", help="The score, if it is your own code.")
@click.option("--id", metavar="PATH", help="The ID images, if they have moved.")
@click.option("--id-train", metavar="PATH", help="The ID training images, if they have moved.")
@click.option("--device", help="Default: a GPU if there is one.")
def verify(run: str, **options: Any) -> None:
    """Check RUN's figures against its stored images, and say what they cannot show.

    The detector is the one that the run recorded; name it again if its files have moved.
    """
    from oodarena.api.verify import verify

    _conclude(verify(run, **given(options)))
