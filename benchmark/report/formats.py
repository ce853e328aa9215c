"""The output formats and layouts by name."""

from pathlib import Path

from oodarena.base.errors import require_choice

SUFFIXES = {".txt": "text", ".md": "markdown", ".tex": "latex", ".csv": "csv", ".json": "json", ".html": "html"}
FORMATS = tuple(SUFFIXES.values())
LAYOUTS = ("attacks", "sets", "threats")


def choose_format(name: str | None, output: Path | None) -> str:
    chosen = name.lower() if name else SUFFIXES.get(output.suffix.lower() if output else "", "text")
    require_choice("format", chosen, FORMATS)
    return chosen
