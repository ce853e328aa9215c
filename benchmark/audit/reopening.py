"""From what a run recorded to its detector and its images."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch

from oodarena.base.errors import InputError, require
from oodarena.data.catalogue import DOWNLOADS, cache_path, is_named
from oodarena.data.image_set import ImageSet
from oodarena.data.sources import load_images
from oodarena.data.suites import Suite
from oodarena.detectors.detector import Detector
from oodarena.loading.choice import DetectorChoice
from oodarena.loading.known_code import unknown_code
from oodarena.run.inputs import SAMPLE_IMAGES, Inputs, open_detectors
from oodarena.store.record import CLEAN_FILE, ID, Run


def recorded_choice(run: Run, named: dict[str, Any]) -> DetectorChoice:
    """`named` holds the user's options, which replace those that the run recorded."""
    options = run.info.options | named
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


def reopened_set(run: Run, group: str, named: dict[str, Any]) -> ImageSet | None:
    """The whole set that a group was drawn from, if it is here. Nothing is downloaded unless it must be."""
    options = run.info.options | named
    source = named.get(group, run.info.sets[group]["source"])
    if group == ID and (ID in named or "id_train" in options):
        require(source is not None, "a fitted score needs the run's ID images too; give them by --id")
    elif not _is_here(source):
        return None
    return load_images(source, f"the images of {group}", run.info.shape, _image_root(options))


def reopened_detector(
    run: Run,
    choice: DetectorChoice,
    id_images: ImageSet | None,
    named: dict[str, Any],
    device: torch.device,
    borrowed: ExitStack,
) -> Detector:
    options = run.info.options | named
    sample = id_images or load_images(
        run.images(CLEAN_FILE, next(iter(run.ood)), slice(SAMPLE_IMAGES)), "the run", run.info.shape
    )
    suite = Suite(run.info.suite, named.get(ID, run.info.sets[ID]["source"]), id_train=options.get("id_train"))
    (detector,) = open_detectors(choice, Inputs(suite, sample, {}, _image_root(options)), device, False, borrowed)
    return detector


def _image_root(options: dict[str, Any]) -> Path | None:
    return Path(options["image_root"]) if "image_root" in options else None


def _is_here(source: str | None) -> bool:
    if source is not None and is_named(source):
        return source not in DOWNLOADS or cache_path(source).is_file()
    return source is not None and Path(source).exists()
