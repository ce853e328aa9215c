"""`oodarena.train`: from names and paths to a training job."""

from pathlib import Path
from typing import Any

import torch

from oodarena.base.errors import require
from oodarena.base.files import file_name
from oodarena.base.hardware import choose_device, joined_workers
from oodarena.data.sources import Source, load_images
from oodarena.data.suites import Suite, find_suite
from oodarena.training.batches import TrainingData
from oodarena.training.job import Job, run_job
from oodarena.training.plan import plan_for


def train(
    detector: Any,
    suite: str | Path | None = None,
    preset: str = "small",
    *,
    id_train: Source = None,
    outliers: Source = None,
    size: int | str | None = None,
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
    `settings` are fields of the `Recipe`, or else the method's own.
    """
    home = Suite() if suite is None and id_train is not None else find_suite(suite or "fashion")
    plan = plan_for(detector, preset, home, settings)
    id_train, outliers = (
        home.id_train if id_train is None else id_train,
        home.outliers if outliers is None else outliers,
    )
    require(id_train is not None, f"the suite {home.name} has no training images; give --id-train")
    require(outliers is not None or not plan.uses_outliers, f"{plan.name} trains on outliers; give --outliers")

    path = Path(out or Path("checkpoints", file_name(home.name)))
    if path.suffix != ".safetensors":
        path /= file_name(label or plan.label) + ".safetensors"
    target = choose_device(device)
    with joined_workers(target) as workers:
        quiet = quiet or not workers.leads
        images = load_images(id_train, "the ID training images", size or home.size, quiet=quiet)
        require(images.is_labelled, "the ID training images need labels: a folder for each class, or a `labels` array")
        classes = home.classes or int(images.labels.max()) + 1
        require(images.labels.max() < classes, f"a training label is {images.labels.max()}, with {classes} classes")
        fingerprints, others = {"images": images.labelled_fingerprint}, images[:0]
        if plan.uses_outliers:
            others = load_images(outliers, "the outliers", images.shape, quiet=quiet)
            fingerprints["outliers"] = others.fingerprint
        arrays = (images.levels(), images.labels, others.levels())
        pixels, labels, outlier_pixels = (torch.from_numpy(array).to(target) for array in arrays)
        data = TrainingData(pixels, labels, outlier_pixels, fingerprints)
        run_job(Job(plan, home.name, classes, data, path, workers, overwrite, compile, quiet))
        workers.wait()
    return path
