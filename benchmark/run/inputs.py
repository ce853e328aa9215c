"""The suite that a request means, its images, and its detectors."""

import os
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from oodarena import results
from oodarena.base.errors import InputError, require, require_choice
from oodarena.data.catalogue import is_named
from oodarena.data.image_set import ImageSet
from oodarena.data.pixels import Shape, parse_size
from oodarena.data.sources import load_images
from oodarena.data.suites import SUITES, Suite, find_suite
from oodarena.detectors.detector import Detector
from oodarena.loading.checkpoints import read_checkpoint
from oodarena.loading.choice import DetectorChoice
from oodarena.loading.detectors import Setting, load_detectors
from oodarena.run.fitting import training_features
from oodarena.run.request import Request, listed
from oodarena.store.record import ID, ID_GROUPS, MIXED

SAMPLE_IMAGES = 4


@dataclass(frozen=True)
class Inputs:
    suite: Suite
    id: ImageSet
    ood: dict[str, ImageSet]
    """Whole sets, from which a run takes its sample."""
    image_root: Path | None

    def whole_set(self, group: str) -> ImageSet:
        return self.id if group in ID_GROUPS else self.ood[group]

    def describe(self, group: str, n: int) -> dict[str, Any]:
        images, is_id = self.whole_set(group), group in ID_GROUPS
        entry = {
            "n": n,
            "size": len(images),
            "fingerprint": images.fingerprint,
            "source": recorded_source(self.suite.id if is_id else self.suite.ood[group]),
        }
        return entry if is_id else entry | {"shared_with_id": int(np.isin(images.hashes, self.id.hashes).sum())}


def recorded_source(source: object) -> str | None:
    if is_named(source):
        return str(source)
    return os.fspath(Path(source).expanduser().absolute()) if isinstance(source, str | os.PathLike) else None


def detector_choice(request: Request) -> DetectorChoice:
    options = (request.arch, request.normalize, request.classes, request.scores, request.features)
    return DetectorChoice(request.detector, request.model, request.checkpoint_path, *options)


def resolve_suite(request: Request) -> Suite:
    path, own_sets = request.checkpoint_path, request.ood_sets
    card = read_checkpoint(path)[1] if path and path.suffix == ".safetensors" else None
    if request.suite is not None:
        suite = find_suite(os.fspath(request.suite))
    elif request.id is not None:
        require(own_sets, "--id needs at least one --ood NAME=PATH, or a --suite")
        suite = Suite(size=card and card.shape)
    else:
        require(
            not card or card.suite in SUITES, f"{path} was trained on your own images; give --id and --ood, or --suite"
        )
        is_shipped = detector_choice(request).method and not path and request.model is None
        require(not own_sets or card or is_shipped, "--ood needs --id, or a --suite that gives the ID images")
        suite = SUITES[card.suite if card else "fashion"]
        if own_sets:
            suite = replace(suite, name=Suite.name, ood={}, attacks=Suite.attacks)

    ood = suite.ood | own_sets
    for name in ood:
        is_free = isinstance(name, str) and name.strip() and name.isprintable() and name not in (*ID_GROUPS, MIXED)
        require(is_free, f"an OOD set cannot be named {name!r}; give it another name by --ood NAME=PATH")
    for name in (wanted := listed(request.sets)):
        require_choice("OOD set", name, ood)
    changes = {
        name: getattr(request, name) for name in ("id", "id_train", "size") if getattr(request, name) is not None
    }
    return replace(suite, ood={name: ood[name] for name in ood if name in wanted or not wanted}, **changes)


def load_inputs(request: Request, suite: Suite, quiet: bool) -> Inputs:
    root = None if request.image_root is None else Path(request.image_root).expanduser()
    id_images = load_images(suite.id, "the ID images", suite.size, root, quiet)
    ood = {
        name: load_images(source, f"the OOD set {name}", id_images.shape, root, quiet)
        for name, source in suite.ood.items()
    }
    return Inputs(suite, id_images, ood, root)


def with_shipped_weights(choice: DetectorChoice, suite: Suite, shape: Shape) -> DetectorChoice:
    if not choice.method or choice.checkpoint or choice.model is not None:
        return choice
    for home in SUITES.values():
        path = results.WEIGHTS / home.name / f"{choice.method}.safetensors"
        if path.is_file() and (home.id == suite.id if is_named(suite.id) else parse_size(home.size) == shape):
            return replace(choice, checkpoint=path)
    raise InputError(
        f"no weights of {choice.method} ship for these ID images ({suite.name}, {shape}); "
        "train some with `bench train`, and give them by --checkpoint"
    )


def open_detectors(
    choice: DetectorChoice, inputs: Inputs, device: torch.device, quiet: bool, borrowed: ExitStack
) -> list[Detector]:
    suite, images = inputs.suite, inputs.id
    classes = suite.classes or (int(images.labels.max()) + 1 if images.is_labelled else None)
    test_sets = {ID: images, **inputs.ood}
    fit = partial(training_features, suite.id_train, test_sets, inputs.image_root, quiet)
    sample = torch.from_numpy(images[:SAMPLE_IMAGES].pixels()).to(device)
    setting = Setting(sample, classes, None if suite.id_train is None else fit)
    return load_detectors(with_shipped_weights(choice, suite, images.shape), setting, borrowed)
