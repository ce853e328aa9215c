"""Options that several commands share."""

from collections.abc import Callable
from typing import Any

import click

Command = Callable[..., None]


def stacked(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def given(options: dict[str, Any]) -> dict[str, Any]:
    """Leave out what the user did not set, so that the defaults live in the Python interface alone."""
    return {name: value for name, value in options.items() if value is not None}


machine_options = stacked(
    click.option("--device", help="Such as cpu or cuda:1. Default: a GPU if there is one."),
    click.option("--compile", is_flag=True, help="Compile the network with torch.compile."),
    click.option("--quiet", "-q", is_flag=True, help="Show no progress."),
)
