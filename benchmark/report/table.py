"""A table before it has a format."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Field:
    text: str
    mark: str = ""
    number: float | None = None


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    rows: list[list[Field]]
    label_columns: int = 1
    """How many leading columns hold words."""


@dataclass(frozen=True)
class Section:
    """Tables that share a protocol."""

    heading: str
    tables: list[Table]
    notes: list[str] = field(default_factory=list)


def printable(text: str) -> str:
    """Users' text on one line, without the control characters that a terminal would obey."""
    return "".join(character if character.isprintable() else " " for character in text)
