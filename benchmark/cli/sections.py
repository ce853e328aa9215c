"""Help in titled sections, with what a first run needs at the top."""

from collections.abc import Callable
from itertools import groupby

import click

from oodarena.cli.options import Command, stacked


def section(title: str, *options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for parameter in getattr(command := stacked(*options)(command), "__click_params__", ()):
            vars(parameter).setdefault("section", title)
        return command

    return decorate


class Sectioned(click.Command):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, parameters in groupby(self.params, lambda parameter: vars(parameter)["section"]):
            with formatter.section(title):
                formatter.write_dl([record for each in parameters if (record := each.get_help_record(ctx))])
