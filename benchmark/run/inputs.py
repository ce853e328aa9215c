"""The suite that a request means, its images, and its detectors."""

import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from oodarena import results
from oodarena.base.errors import InputError, require, require_choice
from oodarena.base.files import PathLike
from oodarena.base.options import listed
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
from oodarena.store.record import ID, ID_GROUPS, MIXED

SAMPLE_IMAGES = 4


@dataclass(frozen=True)
class DataChoice:
    """The options that name images."""

    suite: PathLike | None = None
    id: Any = None
    ood: Any = None
    id_train: Any = None
    sets: str | Sequence[str] = ()
    size: int | str | Sequence[int] | None = None
    resize: int | str | None = None
    interpolation: str | None = None
    class_map: Any = None
    image_root: PathLike | None = None

    @property
    def ood_sets(self) -> dict[str, Any]:
        if self.ood is None:
            return {}
        if isinstance(self.ood, Mapping):
            return dict(self.ood)
        entries = [self.ood] if isinstance(self.ood, str | os.PathLike) else self.ood
        if not isinstance(entries, list | tuple) or not all(isinstance(entry, str | os.PathLike) for entry in entries):
            return {"ood": self.ood}
        pairs = [_named(os.fspath(entry)) for entry in entries]
        require(len(dict(pairs)) == len(pairs), "two OOD sets have the same name; give each as --ood NAME=PATH")
        return dict(pairs)


def _named(entry: str) -> tuple[str, str]:
    name, equals, source = entry.partition("=")
    if equals and not Path(entry).exists():
        require(source, f"--ood {entry} has no path; write NAME=PATH")
        return name, source
    return Path(entry).resolve().stem.removesuffix("-test"), entry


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

    def recorded(self, detector: Detector) -> dict[str, Any]:
        """What `verify` needs, beside each set's source, to read the images again."""
        options = {"id_train": recorded_source(self.suite.id_train)} if "training images" in detector.identity else {}
        return options | ({"image_root": recorded_source(self.image_root)} if self.image_root else {})


def recorded_source(source: object) -> str | None:
    if is_named(source):
        return str(source)
    return os.fspath(Path(source).expanduser().absolute()) if isinstance(source, str | os.PathLike) else None


def resolve_suite(data: DataChoice, choice: DetectorChoice) -> Suite:
    path, own_sets = choice.checkpoint, data.ood_sets
    card = read_checkpoint(path)[1] if path and path.suffix == ".safetensors" else None
    if data.suite is not None:
        suite = find_suite(os.fspath(data.suite))
    elif data.id is not None:
        require(own_sets, "--id needs at least one --ood NAME=PATH, or a --suite")
        suite = Suite(size=card and card.shape)
    else:
        require(
            not card or card.suite in SUITES, f"{path} was trained on your own images; give --id and --ood, or --suite"
        )
        is_shipped = choice.method and not path and choice.model is None
        require(not own_sets or card or is_shipped, "--ood needs --id, or a --suite that gives the ID images")
        suite = SUITES[card.suite if card else "fashion"]
        if own_sets:
            suite = replace(suite, name=Suite.name, ood={}, attacks=Suite.attacks)

    ood = suite.ood | own_sets
    for name in ood:
        is_free = isinstance(name, str) and name.strip() and name.isprintable() and name not in (*ID_GROUPS, MIXED)
        require(is_free, f"an OOD set cannot be named {name!r}; give it another name by --ood NAME=PATH")
    for name in (wanted := listed(data.sets)):
        require_choice("OOD set", name, ood)
    changes = {name: getattr(data, name) for name in ("id", "id_train", "size") if getattr(data, name) is not None}
    return replace(suite, ood={name: ood[name] for name in ood if name in wanted or not wanted}, **changes)


def load_inputs(data: DataChoice, suite: Suite, quiet: bool) -> Inputs:
    root = None if data.image_root is None else Path(data.image_root).expanduser()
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
