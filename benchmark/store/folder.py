"""Run folders: choosing one, taking over its finished work, and finishing it in a way that a kill cannot spoil."""

import itertools
import math
import shutil
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from oodarena.base.arrays import Array
from oodarena.base.errors import InputError, require
from oodarena.base.files import file_digest, holding, replacing, write_json
from oodarena.store.ledger import Piece, pieces_of, saved_pieces
from oodarena.store.record import (
    ADVERSARIAL_FILE,
    ATTACKED_ID,
    CLEAN_FILE,
    FORMAT_VERSION,
    ID,
    INFO_FILE,
    SCORES_FILE,
    UNFINISHED_FOLDER,
    DamagedRun,
    Group,
    Run,
    RunInfo,
    packed_scores,
    read_run,
    require_intact,
)

DATA_FILES = (SCORES_FILE, CLEAN_FILE, ADVERSARIAL_FILE)
STAGING_FOLDER = "finished"


@dataclass(frozen=True)
class Claim:
    folder: Path
    pieces: list[Piece] = field(default_factory=list)
    earlier: Run | None = None


def stamp(info: RunInfo) -> dict[str, Any]:
    sets = {name: {"fingerprint": entry["fingerprint"], "n": entry["n"]} for name, entry in info.sets.items()}
    budget = info.budget if "race" in info.attacks or ATTACKED_ID in sets else None
    return {"identity": info.fingerprints, "probe": info.probe, "sets": sets, "attacks": info.attacks, "budget": budget}


def claim(folder: Path, info: RunInfo, is_users_choice: bool, overwrite: bool, held: ExitStack) -> Claim:
    """Lock a folder for this run. If it holds another run, the default place moves on to the next free name."""
    for number in itertools.count(1):
        candidate = folder if number == 1 else folder.with_name(f"{folder.name}-{number}")
        require(candidate.is_dir() or not candidate.exists(), f"{candidate} is a file; a run needs a folder")
        with ExitStack() as attempt:
            attempt.enter_context(holding(candidate / ".lock", candidate))
            if overwrite:
                _clear(candidate)
            found = _existing_work(candidate, info)
            if isinstance(found, Claim):
                held.push(attempt.pop_all())
                return found
        require(
            not is_users_choice,
            f"{candidate} holds a run with {found}. Choose another --out, or pass --overwrite to replace that run",
        )
    raise AssertionError


def _existing_work(folder: Path, info: RunInfo) -> Claim | str:
    """The work in the folder that this run can use, or how that work differs."""
    _move_into_place(folder)
    earlier, pieces = None, list[Piece]()
    try:
        if (folder / INFO_FILE).exists():
            earlier = read_run(folder)
            redone = (f"a shorter {name}" for name in earlier.info.trust.escalations if name in info.attacks)
            if difference := _difference(stamp(earlier.info), stamp(info)) or next(redone, None):
                return difference
            check_images(earlier)
            pieces += pieces_of(earlier)
    except DamagedRun as error:
        raise DamagedRun(f"{error}. Restore it, or pass --overwrite to measure the run again") from None
    for piece, theirs in saved_pieces(folder / UNFINISHED_FOLDER):
        if difference := _difference(theirs, stamp(info)):
            return f"{difference} (unfinished)"
        pieces.append(piece)
    return Claim(folder, pieces, earlier)


def _difference(old: dict[str, Any], new: dict[str, Any]) -> str | None:
    for name in new["identity"] | old["identity"]:
        if (value := old["identity"].get(name)) != new["identity"].get(name):
            return f"{name} {value}" if name in ("norm", "eps", "seed", "classes", "precision") else f"other {name}"
    if old["budget"] not in (None, new["budget"] or old["budget"]):
        return f"--budget {old['budget']}"
    if len(old["probe"]) != len(new["probe"]) or not scores_agree(np.array(old["probe"]), np.array(new["probe"])).all():
        return "other scores for the same images, so another detector"
    for name, entry in old["sets"].items():
        if name not in new["sets"]:
            return f"the set {name} too"
        if entry["fingerprint"] != new["sets"][name]["fingerprint"]:
            return f"other images in {name}"
        if entry["n"] > new["sets"][name]["n"]:
            return f"more images (-n {entry['n']})"
    if dropped := [attack for attack in old["attacks"] if attack not in new["attacks"]]:
        return f"other attacks ({','.join(dropped)}); name those too to add to it"
    return None


def scores_agree(stored: Array, fresh: Array, spread: float | None = None) -> Array:
    """Equal but for the rounding that another device or batch shape brings."""
    finite = stored[np.isfinite(stored)]
    spread = spread if spread is not None else float(finite.std()) if len(finite) else 0
    return np.isclose(stored, fresh, rtol=2e-5, atol=1e-3 * spread)


def check_images(run: Run) -> None:
    for name in (CLEAN_FILE, ADVERSARIAL_FILE):
        path = run.folder / name
        require_intact(run.folder, run.info, name, file_digest(path) if path.is_file() else None)


def _clear(folder: Path) -> None:
    for name in (INFO_FILE, *DATA_FILES):
        (folder / name).unlink(missing_ok=True)
    remove_unfinished(folder)


def remove_unfinished(folder: Path) -> None:
    """Only what a run wrote goes, whatever else the folder holds."""
    work = folder / UNFINISHED_FOLDER
    for path in (*work.glob("piece-*.npz"), *work.glob(".*.partial")):
        path.unlink()
    shutil.rmtree(work / STAGING_FOLDER, ignore_errors=True)
    if work.is_dir() and not any(work.iterdir()):
        work.rmdir()


def finish(folder: Path, info: RunInfo, groups: dict[str, Group], images: dict[str, Iterable[Array]]) -> Run:
    """All files are written aside first. Once run.json is among them, moving them in can be repeated."""
    staging = folder / UNFINISHED_FOLDER / STAGING_FOLDER
    with replacing(staging / SCORES_FILE) as stream:
        np.savez(stream, **packed_scores(groups))
    shape = (sum(len(group.hashes) for name, group in groups.items() if name != ID), *info.shape)
    for name, batches in images.items():
        with replacing(staging / name) as stream:
            np.lib.format.write_array_header_1_0(stream, {"descr": "<f4", "fortran_order": False, "shape": shape})
            written = sum(stream.write(batch.astype("<f4").tobytes()) for batch in batches)
            if written != 4 * math.prod(shape):
                raise InputError(f"{folder} changed while it was being written; repeat the command")
    info = replace(info, files={name: file_digest(staging / name) for name in DATA_FILES})
    write_json(staging / INFO_FILE, {"format_version": FORMAT_VERSION, **asdict(info)})
    _move_into_place(folder)
    return Run(info, groups, folder)


def _move_into_place(folder: Path) -> None:
    staging = folder / UNFINISHED_FOLDER / STAGING_FOLDER
    if (staging / INFO_FILE).exists():
        (folder / INFO_FILE).unlink(missing_ok=True)
        for name in (*DATA_FILES, INFO_FILE):
            if (staging / name).exists():
                (staging / name).replace(folder / name)
        remove_unfinished(folder)
