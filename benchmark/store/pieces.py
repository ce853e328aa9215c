"""Finished pieces of an unfinished run: one attack on one batch, in a file that is whole by itself."""

import json
import re
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from oodarena.base.arrays import Array
from oodarena.base.files import digest, replacing, require_known_format
from oodarena.store.formats import FORMAT_VERSION, info_from
from oodarena.store.identity import Identity
from oodarena.store.migration import piece_from_format_1
from oodarena.store.record import CERTIFIED, UNFINISHED_FOLDER, Column, Run, RunInfo

PIECE_NAME = re.compile(r"piece-[0-9a-f]{16}-\d+-\d+\.npz")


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

    def images(self, rows: Array, file: str) -> Array:
        """`file` says in what the attack won."""
        if isinstance(self.home, Run):
            return self.home.images(file, self.group, rows)
        with np.load(self.home) as arrays:
            found: Array = arrays["images"][rows - self.start]
        return found


@dataclass(frozen=True)
class SavedPiece:
    piece: Piece
    path: Path
    info: RunInfo
    """Of the run that it was made for."""
    replaces: bool
    """Whether that run is to take the place of the finished one in its folder."""

    def fits(self, wanted: Identity) -> bool:
        """Whether it is of the same detector under the same settings."""
        return not any(Identity.of(self.info).conflicts(wanted))

    def serves(self, wanted: Identity) -> bool:
        piece = self.piece
        is_asked = piece.attack in wanted.versions or piece.attack not in self.info.attack_versions
        return is_asked and piece.stop <= wanted.samples.get(piece.group, ("", 0))[1] and self.fits(wanted)


def save_piece(
    folder: Path, info: RunInfo, replaces: bool, header: dict[str, Any], column: Column, images: Array | None
) -> Piece:
    key = digest(asdict(Identity.of(info)), header["group"], header["attack"])
    path = folder / UNFINISHED_FOLDER / f"piece-{key}-{header['start']}-{header['stop']}.npz"
    about = json.dumps({"format_version": FORMAT_VERSION, "piece": header, "run": asdict(info), "replaces": replaces})
    arrays: dict[str, Any] = {"about": about, **column, **({} if images is None else {"images": images})}
    with replacing(path) as stream:
        np.savez(stream, **arrays)
    return Piece(**header, column=column, home=path)


def piece_files(folder: Path) -> list[Path]:
    return sorted(path for path in (folder / UNFINISHED_FOLDER).glob("piece-*") if PIECE_NAME.fullmatch(path.name))


def saved_pieces(folder: Path) -> Iterator[SavedPiece]:
    """A damaged piece is passed over, and so is done again."""
    for path in piece_files(folder):
        try:
            with np.load(path) as arrays:
                column = dict(arrays)
            about = json.loads(column.pop("about").item())
        except (OSError, ValueError, KeyError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error):
            continue
        require_known_format(about["format_version"], FORMAT_VERSION, path)
        header, fields = piece_from_format_1(about) if about["format_version"] == 1 else (about["piece"], about["run"])
        column.pop("images", None)
        yield SavedPiece(
            Piece(**header, column=column, home=path), path, info_from(fields), about.get("replaces", False)
        )


def pieces_of(run: Run) -> Iterator[Piece]:
    seconds = dict(run.info.seconds)
    for name, group in run.groups.items():
        for attack, column in (group.columns | ({CERTIFIED: group.bounds} if group.bounds else {})).items():
            yield Piece(name, attack, 0, len(group.hashes), seconds.pop(attack, 0), column, run)
