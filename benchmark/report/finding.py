"""Finding runs: the user's, and the published ones that fill in the other detectors."""

import os
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from oodarena import results
from oodarena.base.errors import require
from oodarena.detectors.methods import METHODS
from oodarena.store.identity import protocol
from oodarena.store.record import CLEAN, ID, INFO_FILE, UNFINISHED_FOLDER, Group, Run, Trust, read_run

USERS_RUNS = Path("runs")


def runs_under(path: Path, required: bool = True) -> list[Run]:
    """The run at `path`, or those in the folders below it."""
    path = path.parent if path.name == INFO_FILE else path
    require(path.is_dir() or not required, f"{path} is not a run folder")
    found = []
    for parent, children, files in os.walk(path, followlinks=True):
        folder, is_unfinished = Path(parent), UNFINISHED_FOLDER in children
        children[:] = sorted(child for child in children if child != UNFINISHED_FOLDER and not child.startswith("."))
        if INFO_FILE in files or (is_unfinished and folder == path):
            is_published = folder.resolve().is_relative_to(results.RUNS)
            found.append(read_run(folder, "published" if is_published else "run"))
            if is_unfinished:
                print(f"{folder} also has unfinished work, which is not shown.", file=sys.stderr)
        elif is_unfinished:
            print(f"Left out {folder}: it is unfinished. Repeat its command to finish it.", file=sys.stderr)
    require(found or not required, f"{path} holds no finished run")
    return found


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


def filled_in(own: Sequence[Run], published: Sequence[Run]) -> list[Run]:
    """Published runs of the detectors that `own`, which share a protocol, lack."""
    wanted, present = own[0].info, {run.info.label for run in own}
    narrowed = (
        _narrowed(run, own[0])
        for run in published
        if run.info.label not in present and set(wanted.attacks) <= set(run.info.attacks)
    )
    return [run for run in narrowed if protocol(run) == protocol(own[0])]


def _narrowed(run: Run, like: Run) -> Run:
    """The run as if only the sets and attacks of `like` had been asked for."""
    trust = run.info.trust if "race" in like.info.attacks else Trust()
    kept = (CLEAN, *like.info.attacks, *trust.escalations)
    groups = {
        name: Group(group.hashes, {attack: column for attack, column in group.columns.items() if attack in kept})
        for name, group in run.groups.items()
        if name == ID or name in like.ood
    }
    return replace(run, info=replace(run.info, attacks=like.info.attacks, trust=trust), groups=groups)
