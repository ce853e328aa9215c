"""A table before it has a format."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby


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
    groups: Sequence[str] = ()
    """For each column, the heading above its own, if the table has two lines of them."""

    @property
    def spans(self) -> list[tuple[str, list[int]]]:
        """The columns under each upper heading. A column without one stands alone."""
        groups = self.groups or [""] * len(self.header)
        neighbours = groupby(range(len(groups)), lambda index: groups[index] or index)
        return [(name if isinstance(name, str) else "", list(columns)) for name, columns in neighbours]

    def slices(self, widths: Sequence[float], room: float) -> Iterator["Table"]:
        """The table, or as many slices of its columns as it takes to fit. A group is split only if it must be."""

        def fits(columns: list[int]) -> bool:
            return sum(widths[index] for index in (*labels, *columns)) <= room

        labels, taken = list(range(self.label_columns)), list[int]()
        for _, span in self.spans[self.label_columns :]:
            for block in [span] if fits(span) else [[index] for index in span]:
                if taken and not fits(taken + block):
                    yield self._of_columns(labels + taken)
                    taken = []
                taken += block
        yield self._of_columns(labels + taken)

    def _of_columns(self, kept: list[int]) -> "Table":
        return replace(
            self,
            header=[self.header[index] for index in kept],
            rows=[[row[index] for index in kept] for row in self.rows],
            groups=self.groups and [self.groups[index] for index in kept],
        )


@dataclass(frozen=True)
class Section:
    """Tables that share a protocol."""

    heading: str
    tables: list[Table]
    notes: list[str] = field(default_factory=list)

    @property
    def has_marks(self) -> bool:
        return any(cell.mark for table in self.tables for row in table.rows for cell in row)


def printable(text: str) -> str:
    """Users' text on one line, without the control characters that a terminal would obey."""
    return "".join(character if character.isprintable() else " " for character in text)
