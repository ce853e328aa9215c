"""Which folder a run goes to, what stored work it takes over, and what must make way for it."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path
from typing import Protocol

from oodarena.base.errors import InputError, require
from oodarena.base.files import digest, file_name, holding
from oodarena.store.folder import copy_run, has_run, move_into_place, remove_work, require_room
from oodarena.store.formats import check_images, read_info, read_run
from oodarena.store.identity import Identity, Obstacle
from oodarena.store.pieces import Piece, SavedPiece, piece_files, pieces_of, saved_pieces
from oodarena.store.record import DamagedRun, Run, RunInfo

LOCK_FILE = ".oodarena.lock"
EARLIER = re.compile(r"-earlier-[0-9a-f]{6}$")
CHANGED = Obstacle("other scores or gradients for the same images, so another detector", None)


class Evidence(Protocol):
    """Whether today's detector gives the scores that were stored. It sees changes that no fingerprint does."""

    def confirms_run(self, run: Run) -> bool: ...

    def confirms_pieces(self, pieces: Sequence[SavedPiece]) -> bool: ...


@dataclass(frozen=True)
class Claim:
    folder: Path
    earlier: Run | None = None
    """A finished run that this one repeats or extends."""
    saved: Sequence[SavedPiece] = ()
    replaces: bool = False
    """Whether the folder holds a finished run that gives way to this one."""
    superseded: list[Path] = field(default_factory=list)
    """Folders whose runs move aside once this one is whole."""

    @property
    def pieces(self) -> list[Piece]:
        return [*(pieces_of(self.earlier) if self.earlier else ()), *(each.piece for each in self.saved)]

    def make_way(self) -> None:
        for folder in self.superseded:
            names = _earlier_names(folder)
            if folder != self.folder:
                folder.rename(next(name for name in names if not name.exists()))
            elif not (target := next(names)).exists():
                copy_run(folder, target)  # The folder also holds this run's work, and may hold the user's files.

    def tidy(self, finished: RunInfo) -> None:
        """Keep only the pieces of a larger job on the same detector, which may yet be resumed."""
        identity = Identity.of(finished)
        spare = (each for each in saved_pieces(self.folder) if each.fits(identity) and not each.serves(identity))
        kept = {each.path for each in spare if not (self.replaces or each.replaces)}
        remove_work(self.folder, set(piece_files(self.folder)) - kept)


def _earlier_names(folder: Path) -> Iterator[Path]:
    info = read_info(folder)
    return (folder.with_name(f"{folder.name}-earlier-{digest(info.lineage, info.files, n)[:6]}") for n in count())


def claim_chosen(folder: Path, info: RunInfo, overwrite: bool, evidence: Evidence, held: ExitStack) -> Claim:
    """The folder that the user named. Only `overwrite` replaces another run in it."""
    _hold(folder, held)
    wanted, advice = Identity.of(info), "Choose another --out, or pass --overwrite to replace that run"
    if overwrite:
        return _resumed(Claim(folder, replaces=has_run(folder)), wanted, evidence)
    earlier = _whole_run(folder) if has_run(folder) else None
    for obstacle in _obstacles(folder, wanted) or [CHANGED] * bool(earlier and not evidence.confirms_run(earlier)):
        raise InputError(f"{folder} holds a run with {obstacle.phrase}{'' if earlier else ' (unfinished)'}. {advice}")
    return _resumed(Claim(folder, earlier), wanted, evidence)


def claim_by_label(home: Path, info: RunInfo, overwrite: bool, evidence: Evidence, held: ExitStack) -> Claim:
    """`home` holds the detector last measured under the label. Its runs under other settings lie beside it."""
    wanted = Identity.of(info)
    held.enter_context(holding(home.with_name(f".{file_name(info.label)}.lock"), home))
    relatives = {folder: _obstacles(folder, wanted) for folder in _relatives(home, info.label, overwrite)}
    current = {folder: obstacles for folder, obstacles in relatives.items() if not EARLIER.search(folder.name)}
    finished = [folder for folder in current if has_run(folder)]
    superseded = [folder for folder in finished if _supersedes(current[folder])]

    # These all come from one detector, or some would have moved aside, so one speaks for all.
    alike = sorted((folder for folder in finished if folder not in superseded), key=lambda each: bool(current[each]))
    witness = None
    with suppress(*[DamagedRun] * overwrite):
        witness = _whole_run(alike[0]) if alike else None
    if witness and not evidence.confirms_run(witness):
        superseded, witness = finished, None

    if witness and not current[witness.folder]:
        claim = Claim(witness.folder, replaces=True) if overwrite else Claim(witness.folder, witness)
    elif overwrite:
        claim = Claim(home, replaces=has_run(home))
        superseded = list(dict.fromkeys([*superseded, *[home] * bool(current.get(home))]))
    else:
        folder = _free_folder(home, wanted, superseded)
        moved_aside = (_whole_run(each) for each in relatives if each not in current and not relatives[each])
        claim = Claim(folder, next(filter(evidence.confirms_run, moved_aside), None), replaces=folder in superseded)
    _hold(claim.folder, held)
    return _resumed(replace(claim, superseded=superseded), wanted, evidence)


def stored_work(folder: Path, info: RunInfo, is_chosen: bool) -> list[Piece]:
    """What a run may take over, for a plan. Nothing is locked or scored."""
    wanted, pieces = Identity.of(info), list[Piece]()
    with suppress(InputError, OSError):
        for each in dict.fromkeys([folder, *(() if is_chosen else _relatives(folder, info.label, False))]):
            if has_run(each) and not _obstacles(each, wanted):
                pieces += pieces_of(read_run(each))
            pieces += [saved.piece for saved in saved_pieces(each) if saved.serves(wanted)]
    return pieces


def _hold(folder: Path, held: ExitStack) -> None:
    require(folder.is_dir() or not folder.exists(), f"{folder} is a file; a run needs a folder")
    held.enter_context(holding(folder / LOCK_FILE, folder))
    move_into_place(folder)
    require_room(folder)


def _relatives(home: Path, label: str, overwrite: bool) -> Iterable[Path]:
    """The finished runs under a label. Only the one in `home` can stand in the way if it is damaged."""
    if has_run(home):
        with suppress(*[DamagedRun] * overwrite):
            _whole_run(home, images=False)
            yield home
    for folder in sorted(home.parent.iterdir()):
        if folder != home and folder.name.startswith(file_name(label)) and has_run(folder):
            with suppress(InputError):
                if read_info(folder).label == label:
                    yield folder


def _obstacles(folder: Path, wanted: Identity) -> list[Obstacle]:
    """An unfinished run stands in the way only if its work is of no use, as it can be finished smaller."""
    if has_run(folder):
        return Identity.of(read_info(folder)).obstacles(wanted)
    first = next(saved_pieces(folder), None)
    return list(Identity.of(first.info).conflicts(wanted)) if first else []


def _supersedes(obstacles: Iterable[Obstacle]) -> bool:
    return any(obstacle.tag is None for obstacle in obstacles)


def _free_folder(home: Path, wanted: Identity, superseded: Sequence[Path]) -> Path:
    """`home`, or a name that says how this run differs from those in its way."""
    folder, tags = home, list[str]()
    while folder not in superseded:
        obstacles = _obstacles(folder, wanted)
        if not has_run(folder) and (not obstacles or _supersedes(obstacles)):
            break
        fresh = [obstacle.tag for obstacle in obstacles if obstacle.tag and obstacle.tag not in tags]
        tags += list(dict.fromkeys(fresh)) or [digest(wanted.settings, wanted.samples, tags)[:6]]
        said = "-".join(tags)
        folder = home.with_name(f"{home.name}-{file_name(said if len(said) <= 80 else said[:70] + digest(said)[:6])}")
    return folder


def _whole_run(folder: Path, images: bool = True) -> Run:
    try:
        run = read_run(folder)
        if images:
            check_images(run)
    except DamagedRun as error:
        raise DamagedRun(f"{error}. Restore it, or pass --overwrite to measure the run again") from None
    return run


def _resumed(claim: Claim, wanted: Identity, evidence: Evidence) -> Claim:
    """Take over the folder's pieces. If today's detector does not confirm them, they go before new ones join them."""
    found = list(saved_pieces(claim.folder))
    same = [each for each in found if each.info.fingerprints == wanted.detector]
    usable = [each for each in same if each.serves(wanted)]
    if usable and not evidence.confirms_pieces(usable):
        remove_work(claim.folder, (each.path for each in same))
        usable = []
    return replace(claim, saved=usable)
