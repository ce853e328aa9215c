"""Finding runs on disk: the user's, and the published ones."""

import os
import sys
from pathlib import Path

from oodarena import results
from oodarena.base.errors import InputError, require
from oodarena.detectors.methods import METHODS
from oodarena.store.claims import EARLIER
from oodarena.store.folder import has_run
from oodarena.store.formats import read_info, read_run
from oodarena.store.pieces import piece_files
from oodarena.store.record import INFO_FILE, UNFINISHED_FOLDER, Run

USERS_RUNS = Path("runs")


def runs_under(path: Path, required: bool = True) -> list[Run]:
    """The run at `path`, or those in the folders below it."""
    path = path.parent if path.name == INFO_FILE else path
    require(path.is_dir() or not required, f"{path} is not a run folder")
    found = []
    for parent, children, _ in os.walk(path, followlinks=True):
        folder = Path(parent)
        is_unfinished = UNFINISHED_FOLDER in children and bool(piece_files(folder))
        children[:] = sorted(child for child in children if child != UNFINISHED_FOLDER and not child.startswith("."))
        if has_run(folder) or (is_unfinished and folder == path):
            is_published = folder.resolve().is_relative_to(results.RUNS)
            found.append(read_run(folder, "published" if is_published else "run"))
            if is_unfinished:
                print(f"{folder} also has unfinished work, which is not shown.", file=sys.stderr)
        elif is_unfinished:
            print(f"Left out {folder}: it is unfinished. Repeat its command to finish it.", file=sys.stderr)
    require(found or not required, f"{path} holds no finished run")
    return _once_each(found)


def _once_each(runs: list[Run]) -> list[Run]:
    """A run that moved aside is passed over where it was taken up again, and so has a later or larger self."""

    def standing(run: Run) -> tuple[bool, int]:
        return not EARLIER.search(run.folder.name), sum(
            len(each.hashes) * len(each.columns) for each in run.groups.values()
        )

    latest = {run.info.lineage: run for run in sorted(runs, key=standing)}
    return [run for run in runs if standing(run)[0] or latest[run.info.lineage] is run]


def located(folder: Path, lineage: str) -> Path:
    """Where a run that was in `folder` is now. Another detector may have taken its label since."""
    aside = sorted(path for path in folder.parent.glob("*-earlier-*") if EARLIER.search(path.name))
    for candidate in (folder, *aside):
        if has_run(candidate) and read_info(candidate).lineage == lineage:
            return candidate
    raise InputError(f"the run that this table came from is no longer in {folder}; it was overwritten or removed")


def published_runs(folder: Path | None = None) -> list[Run]:
    folder = folder or results.RUNS
    runs = [read_run(path.parent, "published") for path in folder.glob(f"*/*/{INFO_FILE}")]
    order = {name: index for index, name in enumerate(METHODS)}
    return sorted(
        runs,
        key=lambda run: (
            run.info.suite != "fashion",
            run.info.suite,
            order.get(run.info.label, len(order)),
            run.info.label,
        ),
    )
