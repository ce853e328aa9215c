"""`oodarena.verify`: confirm a run's worst case from its stored images, with no search."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from oodarena.api.compare import Runs, folders_of
from oodarena.audit.gate import Outcome
from oodarena.audit.outcomes import outcomes_frame
from oodarena.audit.rescoring import Rescorer
from oodarena.base.errors import InputError, require
from oodarena.base.hardware import choose_device, full_float32
from oodarena.data.catalogue import DOWNLOADS, cache_path, is_named
from oodarena.data.image_set import ImageSet
from oodarena.data.sources import Source, load_images
from oodarena.data.suites import Suite
from oodarena.loading.choice import DetectorChoice
from oodarena.loading.known_code import unknown_code
from oodarena.report.finding import runs_under
from oodarena.run.inputs import SAMPLE_IMAGES, Inputs, open_detectors
from oodarena.run.request import PathLike
from oodarena.stats.metrics import auc
from oodarena.store.folder import check_images
from oodarena.store.record import CLEAN_FILE, ID, ID_GROUPS, MIXED, WORST, DamagedRun, Run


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
    options = {"id": run.info.sets[ID]["source"], **run.info.options, **named}
    choice = _choice(run, options, named)
    root = Path(options["image_root"]) if "image_root" in options else None
    id_images = _id_images(run, options["id"], root, is_required="id" in named or "id_train" in options)
    sample = id_images or load_images(
        run.images(CLEAN_FILE, next(iter(run.ood)), slice(SAMPLE_IMAGES)), "the run", run.info.shape
    )
    suite = Suite(run.info.suite, options["id"], id_train=options.get("id_train"))
    try:
        (detector,) = open_detectors(choice, Inputs(suite, sample, {}, root), device, False, borrowed)
    except InputError as error:
        yield Outcome("detector", False, str(error))
        return
    yield Outcome("weights", detector.identity["weights"] == run.info.identity["weights"], "must be those of the run")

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


def _choice(run: Run, options: dict[str, Any], named: dict[str, Any]) -> DetectorChoice:
    require(
        any(options.get(name) is not None for name in ("detector", "model", "checkpoint"))
        and not (set(options.get("in_memory", ())) - set(named)),
        "this run's detector was an object in Python; pass it again as `detector` or `model`",
    )
    choice = DetectorChoice(
        options.get("detector"),
        options.get("model"),
        Path(options["checkpoint"]) if "checkpoint" in options else None,
        options.get("arch"),
        options.get("normalize"),
        run.info.classes or None,
        tuple(options.get("scores", ())),
        options.get("features"),
    )
    recorded = [options.get(name) for name in ("detector", "model") if name not in named]
    for reference in unknown_code(recorded):
        raise InputError(
            f"verifying this run would execute {reference}, which you have not run before. "
            "If you trust that code, name it yourself by --model or --detector"
        )
    return choice


def _id_images(run: Run, source: Source, root: Path | None, is_required: bool) -> ImageSet | None:
    """Nothing is downloaded unless the check cannot do without it."""
    if not is_required:
        is_here = (
            source not in DOWNLOADS or cache_path(source).is_file()
            if is_named(source)
            else source and Path(source).exists()
        )
        if not is_here:
            return None
    require(source is not None, "a fitted score needs the run's ID images too; give them by --id")
    return load_images(source, "the ID images", run.info.shape, root)
