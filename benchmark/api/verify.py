"""`oodarena.verify`: confirm a run's worst case from its stored images, with no search."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, redirect_stdout
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch

from oodarena.api.compare import Runs, folders_of
from oodarena.audit.gate import Outcome
from oodarena.audit.outcomes import outcomes_frame
from oodarena.audit.reopening import recorded_choice, reopened_detector, reopened_set
from oodarena.audit.rescoring import Rescorer
from oodarena.base.errors import InputError, require
from oodarena.base.files import PathLike
from oodarena.base.hardware import choose_device, full_float32
from oodarena.data.sources import Source
from oodarena.report.finding import runs_under
from oodarena.stats.metrics import auc
from oodarena.store.folder import check_images
from oodarena.store.record import ID, ID_GROUPS, MIXED, WORST, DamagedRun, Run


def verify(
    run: Runs,
    *,
    detector: Any = None,
    model: Any = None,
    checkpoint: PathLike | None = None,
    id: Source = None,
    id_train: Source = None,
    device: str | None = None,
) -> pd.DataFrame:
    """Each row says whether one check `passed`. The other arguments replace what the run recorded."""
    named = {"detector": detector, "model": model, "checkpoint": checkpoint, "id": id, "id_train": id_train}
    named = {name: value for name, value in named.items() if value is not None}
    outcomes: list[Outcome] = []
    try:
        runs = [found for folder in folders_of(run) for found in runs_under(folder)]
        for found in runs:
            require(found.source != "published", "published runs hold no images; `bench check` measures them again")
            check_images(found)
            with full_float32(), redirect_stdout(sys.stderr), ExitStack() as borrowed:
                prefix = f"{found.folder.name}/" * (len(runs) > 1)
                checks = _checks(found, named, choose_device(device), borrowed)
                outcomes += [replace(outcome, cell=prefix + outcome.cell) for outcome in checks]
    except DamagedRun as error:
        outcomes.append(Outcome("files", False, str(error)))
    return outcomes_frame(outcomes)


def _checks(run: Run, named: dict[str, Any], device: torch.device, borrowed: ExitStack) -> Iterator[Outcome]:
    yield Outcome("files", True, "the checksums match")
    choice, id_images = recorded_choice(run, named), reopened_set(run, ID, named)
    try:
        detector = reopened_detector(run, choice, id_images, named, device, borrowed)
    except InputError as error:
        yield Outcome("detector", False, str(error))
        return
    yield Outcome(
        "weights", detector.identity["weights"] == run.info.fingerprints["weights"], "must be those of the run"
    )

    scorer = Rescorer(run, detector, device)
    fresh = {}
    for name in run.groups:
        if name != ID:
            outcomes, fresh[name] = scorer.group(name)
            yield from outcomes
    yield (
        scorer.id_sample(id_images)
        if id_images
        else Outcome("id/scores", True, "NOT checked: give the ID images by --id")
    )
    stored = auc(run.id_scores, run.pooled(MIXED).column(WORST)["score"])
    again = np.concatenate([scores for name, scores in fresh.items() if name not in ID_GROUPS])
    # Rounding can turn a tie with an ID score into a loss, and a random detector draws anew.
    slack = scorer.slack + 1e-4 * np.abs(again).clip(max=1e30)
    low, high = (auc(run.id_scores, again + sign * slack) for sign in (-1, 1))
    yield Outcome(
        f"{MIXED}/{WORST}/auc", low <= stored <= high, "from the stored images", auc(run.id_scores, again), stored
    )
