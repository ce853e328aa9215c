"""Writing a run folder so that no kill spoils it, and no file that we did not write is lost."""

import math
import shutil
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

import numpy as np

from oodarena.base.arrays import Array
from oodarena.base.errors import InputError, require
from oodarena.base.files import file_digest, replacing, write_output
from oodarena.store.formats import read_info, write_record
from oodarena.store.record import (
    FOOLED_FILE,
    ID,
    INFO_FILE,
    RUN_FILES,
    STAGING_FOLDER,
    UNFINISHED_FOLDER,
    DamagedRun,
    Group,
    Run,
    RunInfo,
    run_file,
)

RECORD_START = b'{\n "format_version"'


def has_run(folder: Path) -> bool:
    return run_file(folder, INFO_FILE).is_file()


def _vouched(folder: Path) -> dict[str, str] | None:
    """The checksums in the folder's record. None if that is ours but damaged."""
    try:
        return read_info(folder).files | {INFO_FILE: file_digest(folder / INFO_FILE)} if has_run(folder) else {}
    except DamagedRun:
        with (folder / INFO_FILE).open("rb") as stream:
            return None if stream.read(len(RECORD_START)) == RECORD_START else {}


def require_room(folder: Path) -> None:
    """No file of the user's may have a name that a run writes."""
    require(folder.is_dir() or not folder.exists(), f"{folder} is a file; a run needs a folder")
    vouched = _vouched(folder)
    for name in RUN_FILES:
        path = folder / name
        require(
            vouched is None or name in vouched or not (path.exists() or path.is_symlink()),
            f"{path} is not from a run, and a run would replace it. Move it, or choose another --out",
        )


def require_not_a_runs_file(path: Path, coming: Path | None = None) -> None:
    """`coming` is a folder that is about to hold a run."""
    path = path.resolve()
    is_in_run = has_run(path.parent) or (coming is not None and path.parent == coming.resolve())
    require(
        not (is_in_run and path.name.lower() in RUN_FILES),
        f"{path} is one of a run's own files; write the report under another name",
    )


def write_report(path: Path, text: str) -> None:
    require_not_a_runs_file(path)
    write_output(path, text)


def finish(
    folder: Path,
    info: RunInfo,
    groups: dict[str, Group],
    images: dict[str, Iterable[Array]],
    fooled: str | None = None,
    make_way: Callable[[], object] = lambda: None,
) -> Run:
    """All files are written aside first, then `make_way` is called, and writing the record puts the run in force."""
    staging = folder / STAGING_FOLDER
    _remove_own(staging)
    shape = (sum(len(group.hashes) for name, group in groups.items() if name != ID), *info.shape)
    for name, batches in images.items():
        with replacing(staging / name) as stream:
            np.lib.format.write_array_header_1_0(stream, {"descr": "<f4", "fortran_order": False, "shape": shape})
            written = sum(stream.write(batch.astype("<f4").tobytes()) for batch in batches)
            if written != 4 * math.prod(shape):
                raise InputError(f"{folder} changed while it was being written; repeat the command")
    if fooled is not None:
        write_output(staging / FOOLED_FILE, fooled)
    make_way()
    _keep_changed_files(folder)
    info = write_record(staging, info, groups, [*images, *[FOOLED_FILE] * (fooled is not None)])
    move_into_place(folder)
    return Run(info, groups, folder)


def _keep_changed_files(folder: Path) -> None:
    """A file that is not as a run wrote it may be somebody's work."""
    vouched = _vouched(folder) or {}
    for path in (folder / name for name in RUN_FILES):
        if path.is_file() and (found := file_digest(path)) != vouched.get(path.name):
            shutil.copyfile(path, path.with_stem(f"{path.stem}-changed-{found[:8]}"))


def move_into_place(folder: Path) -> None:
    """Can be repeated after a kill. The record moves last."""
    staging = folder / STAGING_FOLDER
    if (staging / INFO_FILE).is_file():
        own = (*read_info(folder).files, INFO_FILE)
        for name in RUN_FILES:
            if name not in own:
                (folder / name).unlink(missing_ok=True)
            elif (staging / name).exists():
                (staging / name).replace(folder / name)


def remove_work(folder: Path, pieces: Iterable[Path]) -> None:
    """Remove these pieces and what kills have left, and the folder for unfinished work if that empties it."""
    work = folder / UNFINISHED_FOLDER
    for path in (*pieces, *work.glob(".piece-*.partial")):
        path.unlink(missing_ok=True)
    _remove_own(folder / STAGING_FOLDER)
    with suppress(OSError):
        work.rmdir()


def copy_run(folder: Path, target: Path) -> None:
    """The copy appears whole or not at all."""
    scratch = target.with_name(f".{target.name}.partial")
    scratch.mkdir(exist_ok=True)
    for name in (*read_info(folder).files, INFO_FILE):
        if (folder / name).is_file():
            shutil.copy2(folder / name, scratch / name)
    scratch.rename(target)


def _remove_own(folder: Path) -> None:
    for name in reversed(RUN_FILES):
        for path in (folder / name, *folder.glob(f".{name}.*.partial")):
            path.unlink(missing_ok=True)
    with suppress(OSError):
        folder.rmdir()
