"""Options, output and exit statuses that several commands share."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from oodarena.report.formats import FORMATS

Command = Callable[..., None]
FAILED, BAD_INPUT, UNTRUSTED = 1, 2, 3


def stacked(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def option(name: str, metavar: str, help: str, **settings: Any) -> Callable[[Command], Command]:
    return click.option(name, metavar=metavar, help=help, **settings)


def flag(name: str, help: str) -> Callable[[Command], Command]:
    return click.option(name, is_flag=True, default=None, help=help)


def given(options: dict[str, Any]) -> dict[str, Any]:
    """Leave out what the user did not set, so that the defaults live in the Python interface alone."""
    return {name: value for name, value in options.items() if value not in (None, ())}


def is_first_worker() -> bool:
    """Under torchrun, one worker speaks for all."""
    return os.environ.get("RANK", "0") == "0" or "WORLD_SIZE" not in os.environ


def emit(text: str, output: Path | None) -> None:
    if output is None:
        click.echo(text.encode(errors="replace"), nl=False)
    else:
        from oodarena.store.folder import write_report

        write_report(output, text)


model_options = stacked(
    click.option(
        "--detector",
        metavar="NAME",
        help="Such as ours, acet or atom (see `bench list`), or your own score as FILE.py:FUNCTION.",
    ),
    click.option(
        "--checkpoint", metavar="FILE", help="Weights from `bench train`, or a state dict with --arch or --model."
    ),
    click.option("--model", metavar="FILE.py:NAME", help="A function that returns your classifier."),
)
output_options = stacked(
    click.option("--metrics", multiple=True, metavar="NAME,NAME", help="Such as auc,tpr99,aupr-in; see `bench list`."),
    click.option("--intervals", is_flag=True, help="Show the 95% interval in every cell."),
    click.option("--format", metavar="|".join(FORMATS), help="Default: by the suffix of -o, else text."),
    click.option("-o", "--output", type=click.Path(dir_okay=False, path_type=Path), help="Write to this file."),
)
machine_options = stacked(
    click.option("--device", help="Such as cpu or cuda:1. Default: a GPU if there is one."),
    click.option("--compile", is_flag=True, help="Compile the network with torch.compile."),
    click.option("--quiet", "-q", is_flag=True, help="Show no progress."),
)
