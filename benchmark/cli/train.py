"""`bench train`."""

from collections.abc import Callable
from dataclasses import fields
from typing import Any

import click

from oodarena.base.radius import parse_fraction
from oodarena.cli.options import flag, given, is_first_worker, machine_options, option
from oodarena.cli.sections import Sectioned, section
from oodarena.detectors.methods import METHODS
from oodarena.training.recipe import PRESETS, Recipe


def recipe_options(command: Callable[..., None]) -> Callable[..., None]:
    def epochs(text: str) -> list[float]:
        return [parse_fraction(part) for part in text.split(",") if part.strip()]

    readers: dict[object, tuple[Any, str]] = {
        str: (str, "TEXT"),
        int: (int, "N"),
        float: (parse_fraction, "NUMBER"),
        bool: (bool, "yes|no"),
    }
    for setting in reversed(fields(Recipe)):
        reader, shown = readers.get(setting.type, (epochs, "A,B"))
        command = option(f"--{setting.name.replace('_', '-')}", shown, setting.metadata["help"], type=reader)(command)
    return command


@click.command(cls=Sectioned)
@section(
    "What to train",
    option("--detector", "NAME", f"{', '.join(METHODS)}, or your own loss as FILE.py:NAME[:KEY=VALUE].", required=True),
    option("--suite", "NAME|FILE.toml", "Gives the images and the radius. Default: fashion."),
    option("--preset", "|".join(PRESETS), "small (the default) suits a CPU; paper needs a GPU."),
)
@section(
    "Your own images",
    option("--id-train", "PATH", "Labelled ID images."),
    option("--outliers", "PATH", "Outliers."),
    option("--size", "SIDE|HxW|CxHxW", "Resize and crop the images to this."),
)
@section(
    "A trained classifier, for prood or atd to wrap",
    option("--checkpoint", "FILE", "Its weights."),
    option("--checkpoint-key", "NAME", "Which of several state dicts in that file."),
    option("--model", "FILE.py:NAME", "A function that returns it."),
)
@section(
    "Results",
    option("--out", "PATH", "A .safetensors file or a folder. Default: checkpoints/SUITE."),
    option("--label", "TEXT", "The file's name in that folder."),
    flag("--overwrite", "Replace weights that another recipe made."),
)
@section("Changes to the preset", recipe_options)
@section("Machine", machine_options)
def train(**options: Any) -> None:
    """Train a detector. Repeat the command to resume."""
    from oodarena.api.train import train

    path = train(**given(options))
    if is_first_worker():
        click.echo(path)
