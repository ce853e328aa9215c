"""The images of a suite, and the detectors that are measured on them."""

import os
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import torch

from oodarena import results
from oodarena.base.errors import InputError
from oodarena.data.catalogue import GENERATED, is_named
from oodarena.data.class_maps import NOT_CLASSES, ClassMap, labelled_by, read_class_map
from oodarena.data.image_set import ImageSet
from oodarena.data.pixels import Shape, parse_size
from oodarena.data.sources import Source, load_images
from oodarena.data.suites import SUITES, Suite
from oodarena.detectors.detector import Detector
from oodarena.loading.choice import DetectorChoice
from oodarena.loading.detectors import load_detectors
from oodarena.loading.hubs.names import find_hub, hub_reference
from oodarena.loading.setting import Setting
from oodarena.run.data_choice import DataChoice
from oodarena.run.fitting import MOST_TRAINING_IMAGES, apart_from, training_features
from oodarena.store.record import ID, ID_GROUPS

SAMPLE_IMAGES = 4
MOST_PIXELS_MADE_WHOLE = 32 * 32
"""A generated set of small images is quick to make, and is sampled by its hashes like any other."""


@dataclass(frozen=True)
class Inputs:
    suite: Suite
    id: ImageSet
    ood: dict[str, ImageSet]
    """Whole sets, from which a run takes its sample."""
    image_root: Path | None
    class_map: ClassMap | None = None
    quiet: bool = False
    most_training_files: int | None = MOST_TRAINING_IMAGES

    @property
    def classes(self) -> int | None:
        """K, where the class map or the suite says it. A model's own names say nothing of the ID data."""
        if self.class_map is None or self.class_map.is_offered:
            return self.suite.classes
        return (self.suite.classes or self.class_map.count) if self.class_map.names else None

    @cached_property
    def id_train(self) -> ImageSet:
        suite, role = self.suite, "the ID training images"
        options = {"resizing": suite.resizing, "most_files": self.most_training_files}
        images = load_images(suite.id_train, role, self.id.shape, self.image_root, self.quiet, **options)  # type: ignore[arg-type]
        return apart_from({ID: self.id, **self.ood}, labelled_by(images, self.class_map, "--id-train"))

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
        return entry if is_id else entry | {"shared_with_id": images.shared_with(self.id)}

    def recorded(self, detector: Detector) -> dict[str, Any]:
        """What `verify` needs, beside each set's source, to read the images and to choose the score again."""
        resizing = self.suite.resizing
        options = {
            "resize": list(resizing.sides) or None,
            "interpolation": resizing.interpolation,
            "crop_rounds_down": resizing.crop_rounds_down or None,
            "class_map": self._recorded_class_map,
            "image_root": self.image_root and recorded_source(self.image_root),
        }
        fitted = {"id_train": recorded_source(self.suite.id_train)} if "training images" in detector.identity else {}
        return {name: value for name, value in options.items() if value is not None} | fitted | detector.options

    @property
    def _recorded_class_map(self) -> object:
        given, found = self.suite.class_map, self.class_map
        if found is None or given == NOT_CLASSES:
            return given
        if found.is_offered:
            return found.source if self.id.labelling.mapped_by else None
        return hub_reference(given) or recorded_source(given) or {str(key): name for key, name in found.names.items()}


def recorded_source(source: object) -> str | None:
    if is_named(source):
        return str(source)
    return os.fspath(Path(source).expanduser().absolute()) if isinstance(source, str | os.PathLike) else None


def load_inputs(data: DataChoice, suite: Suite, quiet: bool) -> Inputs:
    root = None if data.image_root is None else Path(data.image_root).expanduser()
    class_map = class_map_of(suite)
    images = load_images(suite.id, "the ID images", suite.size, root, quiet, resizing=suite.resizing)
    subject = suite.id if isinstance(suite.id, str | os.PathLike) else "the ID images"
    id_images = labelled_by(images, class_map, subject)
    ood = {name: load_ood(source, name, suite, images.shape, root, quiet) for name, source in suite.ood.items()}
    return Inputs(suite, id_images, ood, root, class_map, quiet)


def class_map_of(suite: Suite) -> ClassMap | None:
    if hub := find_hub(suite.class_map):
        return ClassMap(dict(enumerate(hub.class_names)), suite.class_map)
    return None if suite.class_map is None else read_class_map(suite.class_map)


def load_ood(source: Source, name: str, suite: Suite, shape: Shape, root: Path | None, quiet: bool) -> ImageSet:
    if is_named(source) and source in GENERATED and shape.height * shape.width > MOST_PIXELS_MADE_WHOLE:
        from oodarena.data.generated import OnDemand

        return OnDemand(source, shape)
    return load_images(source, f"the OOD set {name}", shape, root, quiet, resizing=suite.resizing)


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


def setting_of(inputs: Inputs, device: torch.device) -> Setting:
    images, classes = inputs.id, inputs.classes
    # A map that leaves gaps says nothing of the classes after its last.
    tell_classes = images.is_labelled and not images.labelling.doubt and not images.labelling.mapped_by
    return Setting(
        torch.from_numpy(images[:SAMPLE_IMAGES].pixels()).to(device),
        classes or (int(images.labels.max()) + 1 if tell_classes else None),
        None if inputs.suite.id_train is None else partial(training_features, lambda: inputs.id_train, inputs.quiet),
        may_lack_classes=not classes,
    )


def open_detectors(
    choice: DetectorChoice, inputs: Inputs, device: torch.device, quiet: bool, borrowed: ExitStack
) -> list[Detector]:
    choice = with_shipped_weights(choice, inputs.suite, inputs.id.shape)
    return load_detectors(choice, setting_of(inputs, device), borrowed)
