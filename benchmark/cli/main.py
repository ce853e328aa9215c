import click
from oodarena.cli.train import train


@click.group()
def main() -> None: ...


main.add_command(train)
