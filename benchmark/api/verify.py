"""`oodarena.verify`: confirm a run's figures from its stored images, with no new attack."""

import sys
from contextlib import ExitStack, redirect_stdout
from dataclasses import replace
from typing import Any

import pandas as pd
import torch

from oodarena.api.compare import Runs, folders_of
from oodarena.audit.outcomes import Outcome, outcomes_frame
from oodarena.audit.verification import verified
from oodarena.base.errors import require
from oodarena.base.files import PathLike
from oodarena.base.hardware import choose_device, full_float32
from oodarena.data.sources import Source
from oodarena.store.finding import runs_under
from oodarena.store.record import DamagedRun


def verify(
    run: Runs,
    *,
    detector: Any = None,
    model: Any = None,
    checkpoint: PathLike | None = None,
    arch: Any = None,
    score: Any = None,
    id: Source = None,
    id_train: Source = None,
    device: str | None = None,
) -> pd.DataFrame:
    """Each row says whether one check `passed`, and whether it could be `checked` at all.

    The other arguments replace what the run recorded.
    """
    named = {"detector": detector, "model": model, "checkpoint": checkpoint, "arch": arch, "id": id}
    named |= {"id_train": id_train, "scores": None if score is None else [score]}
    named = {name: value for name, value in named.items() if value is not None}
    outcomes: list[Outcome] = []
    try:
        runs = [found for folder in folders_of(run) for found in runs_under(folder)]
        for found in runs:
            require(found.source != "published", "published runs hold no images; `bench check` measures them again")
            with full_float32(), redirect_stdout(sys.stderr), torch.inference_mode(False), ExitStack() as borrowed:
                prefix = f"{found.folder.name}/" * (len(runs) > 1)
                checks = verified(found, named, choose_device(device), borrowed)
                outcomes += [replace(outcome, cell=prefix + outcome.cell) for outcome in checks]
    except DamagedRun as error:
        outcomes.append(Outcome("files", False, str(error)))
    return outcomes_frame(outcomes)
