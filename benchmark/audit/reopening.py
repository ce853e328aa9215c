"""From what a run recorded to its detector and its images."""

from contextlib import ExitStack
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import torch

from oodarena.base.errors import InputError, require
from oodarena.data.catalogue import DOWNLOADS, cache_path, is_named
from oodarena.data.class_maps import ClassMap, labelled_by
from oodarena.data.image_set import ImageSet
from oodarena.data.pixels import Shape
from oodarena.data.sources import load_images
from oodarena.data.suites import Suite
from oodarena.detectors.detector import Detector
from oodarena.detectors.networks.build import AS_PRETRAINED
from oodarena.loading.choice import MAY_BE_CODE, DetectorChoice
from oodarena.loading.detectors import load_detectors
from oodarena.loading.hubs.names import hub_reference
from oodarena.loading.known_code import unknown_code
from oodarena.loading.readings import TwoReadings
from oodarena.run.inputs import SAMPLE_IMAGES, Inputs, class_map_of, load_ood, setting_of, with_shipped_weights
from oodarena.store.record import CLEAN_FILE, ID, Run


def _is_early(run: Run) -> bool:
    """Whether it is from a release up to 0.3.0, which resized by torch and never asked which reading was meant."""
    return "interpolation" not in run.info.options


def recorded_choice(run: Run, named: dict[str, Any]) -> DetectorChoice:
    """`named` holds the user's options, which replace those that the run recorded."""
    options = run.info.options | named
    lost = {*options.get("in_memory", ()), *["score"] * (None in options.get("scores", ()))} - set(named)
    for name in sorted(lost):
        raise InputError(f"this run's {name} was an object in Python; pass it again as `{name}`")
    require(
        any(options.get(name) is not None for name in (*MAY_BE_CODE, "checkpoint")),
        "this run's detector was an object in Python; pass it again as `detector` or `model`",
    )
    recorded = {name: [options.get(name)] for name in MAY_BE_CODE} | {"scores": options.get("scores", ())}
    for name in recorded.keys() - named.keys():
        for reference in unknown_code(recorded[name]):
            raise InputError(
                f"verifying this run would execute {reference}, which you have not run before. "
                f"If you trust that code, name it yourself by --{name.removesuffix('s')}"
            )
    if _is_early(run) and options.get("arch") in AS_PRETRAINED:
        options["arch"] += ":transform_input=false"
    is_one_score = run.info.score == "own" and not run.info.classes
    options |= {
        "checkpoint": Path(options["checkpoint"]) if "checkpoint" in options else None,
        "classes": 1 if is_one_score else run.info.classes or None,
        "scores": tuple(options.get("scores", ())),
    }
    return DetectorChoice(
        **{field.name: options[field.name] for field in fields(DetectorChoice) if field.name in options}
    )


def _suite(run: Run, named: dict[str, Any]) -> Suite:
    options = run.info.options | named
    return Suite(
        run.info.suite,
        named.get(ID, run.info.sets[ID]["source"]),
        id_train=options.get("id_train"),
        resize=options.get("resize"),
        interpolation=options.get("interpolation", "torch-bilinear"),
        class_map=options.get("class_map"),
        crop_rounds_down=options.get("crop_rounds_down", False),
    )


def _class_map(suite: Suite) -> ClassMap | None:
    """Without it the folders' order would give wrong labels, so then there are none."""
    try:
        found = class_map_of(suite)
    except InputError:
        return ClassMap({}, "")
    return found and replace(found, is_offered=bool(hub_reference(suite.class_map)))


def reopened_set(run: Run, group: str, named: dict[str, Any]) -> ImageSet | None:
    """The whole set that a group was drawn from, if it is here. Nothing is downloaded unless it must be."""
    options, suite, entry = run.info.options | named, _suite(run, named), run.info.sets[group]
    source, shape, root = named.get(group, entry["source"]), Shape(*run.info.shape), _image_root(options)
    if group == ID and (ID in named or "id_train" in options):
        require(source is not None, "a fitted score needs the run's ID images too; give them by --id")
    elif not _is_here(source):
        return None
    if group != ID and not _is_early(run):
        return load_ood(source, group, suite, shape, root, False)
    try:
        images = load_images(source, f"the images of {group}", shape, root, resizing=suite.resizing)
    except InputError:
        if _is_early(run) and group not in named:
            return None
        raise
    # torch's bytes depend on the processor.
    if suite.resizing.is_by_torch and images.was_resized and images.fingerprint != entry["fingerprint"]:
        return None
    return labelled_by(images, _class_map(suite), "the ID images") if group == ID else images


def reopened_detector(
    run: Run,
    choice: DetectorChoice,
    id_images: ImageSet | None,
    named: dict[str, Any],
    device: torch.device,
    borrowed: ExitStack,
) -> Detector:
    suite, is_early = _suite(run, named), _is_early(run)
    sample = id_images or load_images(
        run.images(CLEAN_FILE, next(iter(run.ood)), slice(SAMPLE_IMAGES)), "the run", run.info.shape
    )
    inputs = Inputs(suite, sample, {}, _image_root(run.info.options | named), _class_map(suite))
    inputs = replace(inputs, most_training_files=None) if is_early else inputs
    setting = replace(setting_of(inputs, device), keeps_dropout=bool(run.info.noise) or not is_early)
    choice = with_shipped_weights(choice, suite, sample.shape)
    while True:
        try:
            (detector,) = load_detectors(choice, setting, borrowed)
            return detector
        except TwoReadings as question:
            answered = replace(choice, **question.first)  # type: ignore[arg-type]
            if not is_early or answered == choice:
                raise
            choice = answered


def _image_root(options: dict[str, Any]) -> Path | None:
    return Path(options["image_root"]) if "image_root" in options else None


def _is_here(source: str | None) -> bool:
    if source is not None and is_named(source):
        return source not in DOWNLOADS or cache_path(source).is_file()
    return source is not None and Path(source).exists()
