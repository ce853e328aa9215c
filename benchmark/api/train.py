"""`oodarena.train`: from names and paths to a training job."""

import inspect
import sys
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch

from oodarena.base.errors import require
from oodarena.base.files import file_name
from oodarena.base.hardware import choose_device
from oodarena.base.workers import joined_workers
from oodarena.data.catalogue import EMBEDDED, GENERATED
from oodarena.data.class_maps import labelled_by
from oodarena.data.image_set import ImageSet
from oodarena.data.sources import Source, load_images
from oodarena.data.suites import Suite, find_suite
from oodarena.loading.choice import DetectorChoice
from oodarena.run.inputs import class_map_of
from oodarena.training.batches import TrainingData
from oodarena.training.job import Job, run_job, seconds_left
from oodarena.training.plan import OF_THE_NETWORK, Plan, plan_for
from oodarena.training.wrapping import wrapped_classifier


def train(
    detector: Any,
    suite: str | Path | None = None,
    preset: str = "small",
    *,
    id_train: Source = None,
    outliers: Source = None,
    size: int | str | None = None,
    checkpoint: str | Path | None = None,
    checkpoint_key: str | None = None,
    model: Any = None,
    out: str | Path | None = None,
    label: str | None = None,
    device: str | None = None,
    overwrite: bool = False,
    compile: bool = False,
    quiet: bool = False,
    **settings: Any,
) -> Path:
    """Train a detector, or resume, and return its weights file.

    `detector` is a method's name, FILE.py:NAME, module:NAME, a `Method` or a function `loss(step, **settings)`.
    `checkpoint` and `model` give a trained classifier for `prood` or `atd` to wrap.
    `settings` are fields of the `Recipe`, or else the method's own.
    """
    with _job(Order(**locals())) as job:
        run_job(job)
        job.workers.wait()
    return job.path


def expected_seconds(counted: set[str], detector: Any, **options: Any) -> float:
    """How long `train` would take, without the shared stages in `counted`, to which it adds. It writes nothing."""
    arguments = inspect.signature(train).bind(detector, **options)
    arguments.apply_defaults()
    with _job(Order(**arguments.arguments)) as job:
        return seconds_left(job, counted)


@dataclass(frozen=True)
class Order:
    """The arguments of `train`."""

    detector: Any
    suite: str | Path | None
    preset: str
    id_train: Source
    outliers: Source
    size: int | str | None
    checkpoint: str | Path | None
    checkpoint_key: str | None
    model: Any
    out: str | Path | None
    label: str | None
    device: str | None
    overwrite: bool
    compile: bool
    quiet: bool
    settings: dict[str, Any]

    def chosen_suite(self) -> Suite:
        suite = Suite() if self.suite is None and self.id_train is not None else find_suite(self.suite or "fashion")
        own = {name: getattr(self, name) for name in ("id_train", "outliers", "size")}
        return replace(suite, **{name: value for name, value in own.items() if value is not None})

    def classifier(self) -> DetectorChoice | None:
        if all(part is None for part in (self.checkpoint, self.checkpoint_key, self.model)):
            return None
        path = None if self.checkpoint is None else Path(self.checkpoint).expanduser()
        network: dict[str, Any] = {name: self.settings.get(name) for name in OF_THE_NETWORK}
        return DetectorChoice(model=self.model, checkpoint=path, checkpoint_key=self.checkpoint_key, **network)

    def path(self, suite: Suite, plan: Plan) -> Path:
        path = Path(self.out or Path("checkpoints", file_name(suite.name)))
        return path if path.suffix == ".safetensors" else path / f"{file_name(self.label or plan.label)}.safetensors"


@contextmanager
def _job(order: Order) -> Iterator[Job]:
    suite, classifier = order.chosen_suite(), order.classifier()
    plan = plan_for(order.detector, order.preset, suite, order.settings, wraps=classifier is not None)
    path = order.path(suite, plan)
    require(suite.id_train is not None, f"the suite {suite.name} has no training images; give --id-train")
    require(suite.outliers is not None or not plan.uses_outliers, f"{plan.name} trains on outliers; give --outliers")
    if classifier and classifier.checkpoint:
        require(path.resolve() != classifier.checkpoint.resolve(), f"{path} is the classifier; choose another --out")
    device = choose_device(order.device)
    with joined_workers(device) as workers:
        quiet = order.quiet or not workers.leads
        data = _training_data(suite, plan.uses_outliers, device, quiet)
        top_label = int(data.labels.max())
        classes = suite.classes or top_label + 1
        require(top_label < classes, f"a training label is {top_label}, with {classes} classes")
        if classifier:
            wrapped = wrapped_classifier(classifier, tuple(data.images.shape[1:]))
            accuracy, plan = wrapped.checked_accuracy(data, classes), plan.around(wrapped)
            if not quiet:
                print(f"wrapping {wrapped.arch}, right on {accuracy:.0%} of the training images", file=sys.stderr)
        yield Job(plan, suite.name, classes, data, path, workers, order.overwrite, order.compile, quiet)


def _training_data(suite: Suite, with_outliers: bool, device: torch.device, quiet: bool) -> TrainingData:
    def read(source: Source, role: str, size: object) -> ImageSet:
        never_changes = isinstance(source, str) and source in (*EMBEDDED, *GENERATED) and isinstance(size, Hashable)
        return (_remembered if never_changes else load_images)(source, role, size, quiet=quiet, resizing=suite.resizing)

    role = "the ID training images"
    images = labelled_by(read(suite.id_train, role, suite.size), class_map_of(suite), role)
    require(not images.labelling.doubt, images.labelling.doubt)
    require(
        not (unlabelled := int((images.labels < 0).sum())),
        f"{unlabelled} of {role} need labels: a folder for each class, or a `labels` array",
    )
    fingerprints, others = {"images": images.labelled_fingerprint}, images[:0]
    if with_outliers:
        others = read(suite.outliers, "the outliers", images.shape)
        fingerprints["outliers"] = others.fingerprint
    arrays = (images.levels(), images.labels, others.levels())
    pixels, labels, outliers = (torch.from_numpy(array).to(device) for array in arrays)
    return TrainingData(pixels, labels, outliers, fingerprints)


_remembered = lru_cache(maxsize=2)(load_images)
"""A sweep asks for the same images once for each job, and generating outliers takes seconds."""
