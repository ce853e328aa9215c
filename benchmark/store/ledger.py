"""Which pieces of a run are done, and the columns and images that they make."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from oodarena.base.arrays import Array
from oodarena.store.pieces import Piece
from oodarena.store.record import CONFIDENT_FILE, ID_GROUPS, Column, joined_columns, most_confident, winners


class Ledger:
    def __init__(self, sizes: dict[str, int], pieces: Iterable[Piece]) -> None:
        self.sizes = sizes
        self._pieces: dict[tuple[str, str], dict[int, Piece]] = defaultdict(dict)
        self._joined: dict[tuple[str, str], Column] = {}
        self.add(pieces)

    def add(self, pieces: Iterable[Piece]) -> None:
        """Of two pieces that start at one image, the first counts. One that runs past the sample does not."""
        self._joined.clear()
        for piece in pieces:
            if piece.stop <= self.sizes.get(piece.group, 0):
                self._pieces[piece.group, piece.attack].setdefault(piece.start, piece)

    @property
    def pieces(self) -> list[Piece]:
        return [piece for done in self._pieces.values() for piece in done.values()]

    def _walk(self, group: str, attack: str, batch: int) -> Iterator[Piece | range]:
        """Cover the group's images with the pieces that are done, and batches for the gaps."""
        done, position, size = self._pieces[group, attack], 0, self.sizes[group]
        while position < size:
            step: Piece | range | None = done.get(position)
            if step is None:
                stop = min((position // batch + 1) * batch, size)
                step = range(position, next((row for row in range(position + 1, stop) if row in done), stop))
            yield step
            position = step.stop

    def missing(self, group: str, attack: str, batch: int) -> list[range]:
        return [step for step in self._walk(group, attack, batch) if isinstance(step, range)]

    def done(self, group: str, attack: str) -> list[Piece]:
        return [step for step in self._walk(group, attack, self.sizes[group]) if isinstance(step, Piece)]

    def column(self, group: str, attack: str) -> Column:
        if (group, attack) not in self._joined:
            self._joined[group, attack] = joined_columns([piece.column for piece in self.done(group, attack)])
        return self._joined[group, attack]

    def holders(self, group: str, attacks: Sequence[str], file: str) -> Array:
        """For each image, the index of the attack whose image goes into this file."""
        columns = [self.column(group, attack) for attack in attacks]
        return most_confident(columns) if file == CONFIDENT_FILE and group not in ID_GROUPS else winners(columns)

    def images(
        self, group: str, attacks: Sequence[str], file: str, batches: Iterable[tuple[Array, Array]]
    ) -> Iterator[Array]:
        """For each batch of rows and their clean images, the file's images. `attacks` start with the clean ones."""
        chosen = self.holders(group, attacks, file)
        pieces = [self.done(group, attack) for attack in attacks]
        starts = [np.array([piece.start for piece in done]) for done in pieces]
        for rows, clean in batches:
            found = clean.copy()
            for index in range(1, len(attacks)):
                holders = np.where(chosen[rows] == index, starts[index].searchsorted(rows, "right") - 1, -1)
                for holder in np.unique(holders[holders >= 0]):
                    found[holders == holder] = pieces[index][holder].images(rows[holders == holder], file)
            yield found
