"""Finished pieces of work: one attack on one batch."""

import json
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from oodarena.base.arrays import Array
from oodarena.base.files import digest, replacing, require_known_format
from oodarena.store.record import ADVERSARIAL_FILE, FORMAT_VERSION, Column, Run, winners


@dataclass(frozen=True)
class Piece:
    group: str
    attack: str
    start: int
    stop: int
    seconds: float
    column: Column
    home: Path | Run
    """Its own file, or a finished run, which has kept the images of only those rows where this attack won."""

    def images(self, rows: Array) -> Array:
        if isinstance(self.home, Run):
            return self.home.images(ADVERSARIAL_FILE, self.group, rows)
        with np.load(self.home) as arrays:
            found: Array = arrays["images"][rows - self.start]
        return found


def save_piece(
    folder: Path, stamp: dict[str, Any], header: dict[str, Any], column: Column, images: Array | None
) -> Piece:
    """`stamp` says whose work this is, so that each file is whole by itself."""
    path = folder / f"piece-{digest(header['group'], header['attack'])}-{header['start']}-{header['stop']}.npz"
    about = json.dumps({"format_version": FORMAT_VERSION, "piece": header, "stamp": stamp})
    arrays: dict[str, Any] = {"about": about, **column, **({} if images is None else {"images": images})}
    with replacing(path) as stream:
        np.savez(stream, **arrays)
    return Piece(**header, column=column, home=path)


def saved_pieces(folder: Path) -> Iterator[tuple[Piece, dict[str, Any]]]:
    """Each readable piece with its stamp. A damaged one is passed over, and so is done again."""
    for path in sorted(folder.glob("piece-*.npz")):
        try:
            with np.load(path) as arrays:
                column = dict(arrays)
            about = json.loads(column.pop("about").item())
        except (OSError, ValueError, KeyError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error):
            continue
        require_known_format(about["format_version"], FORMAT_VERSION, path)
        column.pop("images", None)
        yield Piece(**about["piece"], column=column, home=path), about["stamp"]


def pieces_of(run: Run) -> Iterator[Piece]:
    seconds = dict(run.info.seconds)
    for name, group in run.groups.items():
        for attack, column in group.columns.items():
            yield Piece(name, attack, 0, len(group.hashes), seconds.pop(attack, 0), column, run)


class Ledger:
    def __init__(self, sizes: dict[str, int], pieces: Iterable[Piece]) -> None:
        self.sizes = sizes
        self.pieces: dict[tuple[str, str], dict[int, Piece]] = defaultdict(dict)
        self._joined: dict[tuple[str, str], Column] = {}
        self.add(pieces)

    def add(self, pieces: Iterable[Piece]) -> None:
        self._joined.clear()
        for piece in pieces:
            self.pieces[piece.group, piece.attack].setdefault(piece.start, piece)

    def _walk(self, group: str, attack: str, batch: int) -> Iterator[Piece | range]:
        """Cover the group's images with the pieces that are done, and batches for the gaps."""
        done, position, size = self.pieces[group, attack], 0, self.sizes[group]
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
            parts = [piece.column for piece in self.done(group, attack)]
            self._joined[group, attack] = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        return self._joined[group, attack]

    def rows(self, group: str, attack: str, span: slice) -> Column:
        return {name: values[span] for name, values in self.column(group, attack).items()}

    def worst_images(self, group: str, attacks: list[str], batches: Iterable[tuple[Array, Array]]) -> Iterator[Array]:
        """For each batch of rows and their clean images, the worst images under `attacks`, which start with clean."""
        chosen = winners(self.column(group, attack) for attack in attacks)
        pieces = [self.done(group, attack) for attack in attacks]
        starts = [np.array([piece.start for piece in done]) for done in pieces]
        for rows, clean in batches:
            worst = clean.copy()
            for index in range(1, len(attacks)):
                holders = np.where(chosen[rows] == index, starts[index].searchsorted(rows, "right") - 1, -1)
                for holder in np.unique(holders[holders >= 0]):
                    worst[holders == holder] = pieces[index][holder].images(rows[holders == holder])
            yield worst
