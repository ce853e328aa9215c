"""`oodarena.train`: from names and paths to a training job."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from oodarena.base.errors import require, require_choice
from oodarena.base.files import file_name
from oodarena.base.hardware import choose_device, joined_workers
from oodarena.base.radius import parse_fraction
from oodarena.data.sources import Source, load_images
from oodarena.data.suites import Suite, find_suite
from oodarena.detectors.methods import METHODS, canonical_name, load_method
from oodarena.detectors.methods.method import Method
from oodarena.training.batches import TrainingData
from oodarena.training.job import Job, run_job
from oodarena.training.recipe import Recipe, preset_recipe


def train(
    detector: str,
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
    """Train a detector, or resume, and return its weights file. `settings` override fields of the `Recipe`."""
    require_choice("detector", canonical_name(detector), METHODS)
    name, method = canonical_name(detector), load_method(detector)
    home = Suite() if suite is None and id_train is not None else find_suite(suite or "fashion")
    settings |= {key: parse_fraction(settings[key]) for key in ("eps", "attack_step") if key in settings}
    recipe = _for_method(preset_recipe(preset, home.name, name, home.norm, home.eps), method, settings)
    id_train, outliers = (
        home.id_train if id_train is None else id_train,
        home.outliers if outliers is None else outliers,
    )
    require(id_train is not None, f"the suite {home.name} has no training images; give --id-train")
    require(outliers is not None or not method.uses_outliers, f"{name} trains on outliers; give --outliers")

    path = Path(out or Path("checkpoints", file_name(home.name)))
    if path.suffix != ".safetensors":
        path /= file_name(label or name + (f"-seed{recipe.seed}" if recipe.seed else "")) + ".safetensors"
    target = choose_device(device)
    with joined_workers(target) as workers:
        quiet = quiet or not workers.leads
        images = load_images(id_train, "the ID training images", size or home.size, quiet=quiet)
        require(images.is_labelled, "the ID training images need labels: a folder for each class, or a `labels` array")
        classes = home.classes or int(images.labels.max()) + 1
        require(images.labels.max() < classes, f"a training label is {images.labels.max()}, with {classes} classes")
        fingerprints, others = {"images": images.labelled_fingerprint}, images[:0]
        if method.uses_outliers:
            others = load_images(outliers, "the outliers", images.shape, quiet=quiet)
            fingerprints["outliers"] = others.fingerprint
        arrays = (images.levels(), images.labels, others.levels())
        data = TrainingData(*(torch.from_numpy(array).to(target) for array in arrays))
        run_job(Job(name, home.name, classes, recipe, data, fingerprints, path, workers, overwrite, compile, quiet))
        workers.wait()
    return path


def _for_method(preset: Recipe, method: Method, settings: dict[str, Any]) -> Recipe:
    if method.needs_id_only_stage and not preset.id_only_epochs:
        preset = replace(preset, id_only_epochs=preset.epochs)
    recipe = preset.overridden(**settings)
    if method.reject_classes_vary:
        return replace(recipe, reject_classes=recipe.reject_classes or method.reject_classes)
    asked = settings.get("reject_classes") or method.reject_classes
    require(asked == method.reject_classes, f"this method has {method.reject_classes} reject classes, not {asked}")
    return replace(recipe, reject_classes=method.reject_classes)
