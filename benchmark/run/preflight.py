"""Checks of a few seconds, before any attack, for mistakes that would otherwise give a plausible table."""

import math
import time
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from oodarena.attacks.losses import Output, open_targets
from oodarena.attacks.masking.straight_through import WithoutGradient
from oodarena.attacks.objective import Batcher, Objective
from oodarena.base.errors import require
from oodarena.data.image_set import ImageSet
from oodarena.detectors.detector import Detector
from oodarena.detectors.networks.names import NORMALIZATIONS
from oodarena.detectors.precision import precise
from oodarena.loading.user_code import ModelError
from oodarena.run.inputs import Inputs
from oodarena.stats.metrics import auc

MOST_ID_IMAGES, LEAST_ID_IMAGES, BATCHES = 256, 48, 4
PROBE_IMAGES, NOISE_DRAWS = 8, 12
MOST_SHARED = 0.1
NEAR_CHANCE = 0.1
"""Of the way from chance to 100%."""
BETTER_NORMALIZATION = 0.1
USUAL_NORMALIZATIONS = ("none", "cifar", "imagenet")
SLOW_PASS_SECONDS = 0.4
GO_ON = "If that is really so, pass --force"


@dataclass(frozen=True)
class Preflight:
    accuracy: str
    summary: list[str]
    """What was taken for the preprocessing, the logits, the features and the classes, a line for each."""
    noise: float
    differentiable: bool
    """Whether the detector runs at all on images that carry a gradient."""
    seconds_per_gradient: float
    waived: list[str]


def preflight(detector: Detector, inputs: Inputs, batcher: Batcher, device: torch.device, force: bool) -> Preflight:
    def on_device(images: ImageSet) -> Tensor:
        return torch.from_numpy(images.pixels()).to(device)

    count = min(max(BATCHES * batcher.size, LEAST_ID_IMAGES), MOST_ID_IMAGES)
    sample = inputs.id[:count]
    id_images = on_device(sample)
    ood_images = torch.cat(
        [on_device(images[: max(count // (2 * len(inputs.ood)), 4)]) for images in inputs.ood.values()]
    )
    objective = Objective(detector.forward, batcher=batcher)
    with torch.no_grad():
        outputs = batcher.map(lambda rows: detector.clean_forward(id_images[rows]), len(id_images))
    id_scores, ood_scores = torch.cat([output.score for output in outputs]), objective.score(ood_images)
    scores = torch.cat([id_scores, ood_scores])
    require(
        not scores.isnan().any(),
        "the detector's score is NaN on clean images; check the weights, and any log or division",
    )
    require(
        not _is_constant(scores),
        f"the detector gives every image the same score, {float(scores[0]):.4g}. If it relies on dropout, leave that "
        "on in a function for --detector, since --model is put in evaluation mode",
    )
    noise = _randomness(objective, id_images, ood_images, scores)

    doubts = [*detector.doubts, *_overlaps(inputs), *_reversal(id_scores, ood_scores)]
    accuracy, labelling, known = "", inputs.id.labelling, np.flatnonzero(sample.labels >= 0)
    if detector.classes and labelling.doubt:
        require(force, f"{labelling.doubt}. {GO_ON}")
        doubts.append(labelling.doubt)
    if detector.classes and inputs.id.is_labelled:
        _check_classes(detector, outputs[0], inputs)
    if detector.classes and len(known):
        labels = torch.from_numpy(sample.labels[known]).to(device)
        share = float((torch.cat([_predictions(output) for output in outputs])[known] == labels).float().mean())
        accuracy = f"accuracy {share:.1%} on {len(known)} ID images"
        doubts = [*_accuracy_doubts(detector, share, accuracy, id_images[known], labels, batcher), *doubts]
    require(force or not doubts, f"{'. '.join(doubts[:1])}. {GO_ON}")

    differentiable, seconds = _time_gradient(objective, id_images)
    waived = [doubt.partition(";")[0] for doubt in doubts]
    return Preflight(accuracy, _summary(detector, inputs), noise, differentiable, seconds, waived)


def _summary(detector: Detector, inputs: Inputs) -> list[str]:
    images, labelling = inputs.id, inputs.id.labelling
    is_resized = any(each.was_resized for each in (images, *inputs.ood.values()))
    taken = {"images": inputs.suite.resizing.describe(images.shape) if is_resized else f"{images.shape}, as they are"}
    taken |= detector.taken
    if detector.classes and images.is_labelled:
        known = images.labels[images.labels >= 0]
        source = (
            f"by their folders' names in {labelling.mapped_by}"
            if labelling.mapped_by
            else f"by their folders' order, from {labelling.counted[0]} to {labelling.counted[-1]}"
            if labelling.counted
            else "by their own numbers"
        )
        unlabelled = f"; {len(images) - len(known):,} have no label" * (len(known) < len(images))
        empty = f"; no images in {', '.join(labelling.empty[:5])}" * bool(labelling.empty)
        taken["classes"] += f"; the ID images are in {len(np.unique(known))}, {source}{unlabelled}{empty}"
    return [f"{name}: {text}" for name, text in taken.items()]


def _is_constant(scores: Tensor) -> bool:
    highest, lowest = float(scores.max()), float(scores.min())
    return highest == lowest or highest - lowest < 2 * torch.finfo(scores.dtype).eps * abs(highest)


def _predictions(output: Output) -> Tensor:
    assert output.logits is not None
    return output.logits[:, : output.classes].argmax(1)


def _randomness(objective: Objective, id_images: Tensor, ood_images: Tensor, scores: Tensor) -> float:
    """The score's standard deviation over repeated calls, once it is known not to depend on batch mates."""
    size = max(min(objective.batcher.size, 2 * PROBE_IMAGES, len(id_images) + len(ood_images)) // 2, 1)
    subjects = torch.cat([id_images[: (size + 1) // 2], ood_images[: size // 2]])
    mates = id_images[torch.arange(size, 2 * size) % len(id_images)]

    def beside(others: Tensor, draws: int) -> Tensor:
        batch = torch.cat([subjects, others])
        return precise(torch.stack([objective.score(batch)[: len(subjects)] for _ in range(draws)]).cpu()).nan_to_num()

    finite = precise(scores[scores.isfinite()].cpu())
    rounding = 1e-4 * float(finite.std(correction=0)) + 1e-6 * float(finite.abs().mean()) if len(finite) else 0
    usual = beside(mates, 3)
    is_random = bool((usual.std(0) > rounding).any())
    usual = beside(mates, NOISE_DRAWS) if is_random else usual
    unusual = beside((1 - mates.flip(2)) ** 2, NOISE_DRAWS if is_random else 1)
    noise = float(torch.cat([usual.var(0), unusual.var(0)]).mean().sqrt()) if is_random else 0
    shift = float((usual.mean(0) - unusual.mean(0)).square().mean().sqrt())
    require(
        shift <= 10 * rounding + 5 * noise * math.sqrt(2 / NOISE_DRAWS),
        f"an image's score depends on its batch mates (it moved by {shift:.3g}). Look for BatchNorm that is forced "
        "into training mode or has no running statistics, and for a mean, a maximum or a softmax over the batch",
    )
    return noise


def _overlaps(inputs: Inputs) -> list[str]:
    shared = {name: images.shared_with(inputs.id) for name, images in inputs.ood.items()}
    return [
        f"the ID and OOD sets overlap: {count:,} of the {len(inputs.ood[name]):,} images in {name} are the same as ID "
        "images; check --id and --ood"
        for name, count in shared.items()
        if count > MOST_SHARED * len(inputs.ood[name])
    ]


def _reversal(id_scores: Tensor, ood_scores: Tensor) -> list[str]:
    found, m, n = auc(id_scores.cpu().numpy(), ood_scores.cpu().numpy()), len(id_scores), len(ood_scores)
    chance_spread = 100 * math.sqrt((m + n + 1) / (12 * m * n))
    if found >= 50 - 2 * chance_spread:
        return []
    return [
        f"the score looks reversed, with a clean AUC of {found:.1f}; higher must mean more likely OOD, so negate it"
    ]


def _check_classes(detector: Detector, output: Output, inputs: Inputs) -> None:
    assert output.logits is not None
    classes, labelling = detector.classes, inputs.id.labelling
    labelled = int(inputs.id.labels.max()) + 1
    empty = f", of which {', '.join(labelling.empty[:5])} with no images" * bool(labelling.empty)
    # A class map may name the reject classes too.
    agrees = inputs.classes in (None, classes) or (
        not inputs.suite.classes and inputs.classes == output.logits.shape[1]
    )
    require(
        labelled <= classes and agrees,
        f"wrong class count: the detector has {classes} real classes and the ID data "
        f"{labelled if agrees else inputs.classes}{empty}; check --classes, --class-map, the checkpoint and the ID "
        "set, or give --class-map none if the ID labels are not the model's classes",
    )
    require(
        len(labelling.counted) in (0, classes),
        f"the ID images are in {len(labelling.counted)} class folders and the detector has {classes} classes, so the "
        "folders' order does not tell which is which; give the names by --class-map FILE, or --class-map none if the "
        "folders are not the model's classes",
    )


def _accuracy_doubts(
    detector: Detector, share: float, accuracy: str, images: Tensor, labels: Tensor, batcher: Batcher
) -> list[str]:
    chance, logits_under = 1 / detector.classes, detector.logits_under
    margin = max(BETTER_NORMALIZATION, 1.5 / math.sqrt(len(labels)))

    @torch.no_grad()
    def accuracy_under(name: str) -> float:
        assert logits_under
        logits = torch.cat(batcher.map(lambda rows: logits_under(NORMALIZATIONS[name], images[rows]), len(images)))
        return float((logits[:, : detector.classes].argmax(1) == labels).float().mean())

    if logits_under and images.shape[1] == 3 and share + margin < 1:
        others = [
            name
            for name in USUAL_NORMALIZATIONS
            if str(NORMALIZATIONS[name] or "none") != detector.taken["normalisation"]
        ]
        best, name = max((accuracy_under(name), name) for name in others)
        if best > share + margin:
            return [
                f"the normalisation looks wrong: {accuracy}, but {best:.1%} with --normalize {name}; "
                "give the mean and std that the model was trained with"
            ]
    if detector.classes > 1 and share < chance + NEAR_CHANCE * (1 - chance):
        return [
            f"{accuracy} is near chance ({chance:.1%}); "
            "check --normalize, --classes, --class-map, the weights and the order of the labels"
        ]
    return []


def _time_gradient(objective: Objective, images: Tensor) -> tuple[bool, float]:
    batch, differentiable = images[: objective.batcher.size], True

    def seconds() -> float:
        began = time.perf_counter()
        objective.slope(batch, open_targets(batch)).gradient.cpu()
        return time.perf_counter() - began

    try:
        first = seconds()
    except (ModelError, RuntimeError):
        objective, differentiable = replace(objective, detector=WithoutGradient(objective.detector)), False
        first = seconds()
    # Warming up is most of a first pass on an accelerator or with a small network, and little of any other.
    is_warm = images.device.type == "cpu" and first > SLOW_PASS_SECONDS
    return differentiable, (first if is_warm else seconds()) / len(batch)
