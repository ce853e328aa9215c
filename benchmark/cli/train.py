"""`bench train`."""

from collections.abc import Callable
from dataclasses import fields
from typing import Any

import click

from oodarena.base.radius import parse_fraction
from oodarena.cli.options import given, is_first_worker, machine_options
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
        flag = "--" + setting.name.replace("_", "-")
        command = click.option(flag, type=reader, metavar=shown, help=setting.metadata["help"])(command)
    return command


@click.command()
@click.option(
    "--detector",
    required=True,
    metavar="NAME|FILE.py:NAME",
    help=f"{', '.join(METHODS)}, or your own loss. Its settings go like mine.py:loss:weight=2.",
)
@click.option("--suite", metavar="NAME|FILE.toml", help="Gives the images and the radius. Default: fashion.")
@click.option("--preset", metavar="|".join(PRESETS), help="small (the default) suits a CPU; paper needs a GPU.")
@click.option("--id-train", metavar="PATH", help="Your own labelled ID images.")
@click.option("--outliers", metavar="PATH", help="Your own outliers.")
@click.option("--size", metavar="SIDE|HxW|CxHxW", help="Resize and crop the images to this.")
@click.option(
    "--checkpoint", metavar="FILE", help="For prood and atd: wrap this trained classifier instead of training one."
)
@click.option("--checkpoint-key", metavar="NAME", help="Which of several state dicts in that file.")
@click.option(
    "--model", metavar="FILE.py:FUNCTION", help="For prood and atd: a function that returns the classifier to wrap."
)
@click.option("--out", metavar="PATH", help="A .safetensors file or a folder. Default: checkpoints/SUITE.")
@click.option("--label", help="The file's name in that folder.")
@click.option("--overwrite", is_flag=True, help="Replace weights that another recipe made.")
@machine_options
@recipe_options
def train(**options: Any) -> None:
    """Train a detector. Repeat the command to resume."""
    from oodarena.api.train import train

    path = train(**given(options))
    if is_first_worker():
        click.echo(path)
