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
from oodarena.detectors.classifier import Classifier
from oodarena.detectors.detector import Detector
from oodarena.detectors.networks.build import PixelInput
from oodarena.detectors.networks.names import NORMALIZATIONS
from oodarena.loading.user_code import ModelError
from oodarena.run.inputs import Inputs
from oodarena.stats.metrics import auc

MOST_ID_IMAGES, LEAST_ID_IMAGES, BATCHES = 256, 48, 4
PROBE_IMAGES, NOISE_DRAWS = 8, 12
MOST_SHARED = 0.1
NEAR_CHANCE = 0.1
"""Of the way from chance to 100%."""
BETTER_NORMALIZATION = 0.1
GO_ON = "If that is really so, pass --force"


@dataclass(frozen=True)
class Preflight:
    accuracy: str
    probe: list[float]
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
        outputs = batcher.map(lambda rows: detector.forward(id_images[rows]), len(id_images))
    id_scores, ood_scores = torch.cat([output.score for output in outputs]), objective.score(ood_images)
    scores = torch.cat([id_scores, ood_scores])
    require(
        not scores.isnan().any(),
        "the detector's score is NaN on clean images; check the weights, and any log or division",
    )
    noise = _randomness(objective, id_images, ood_images, scores)

    doubts = [*_overlaps(inputs), *_reversal(id_scores, ood_scores)]
    accuracy = ""
    if detector.classes and inputs.id.is_labelled:
        _check_classes(detector.classes, inputs)
        labels = torch.from_numpy(sample.labels).to(device)
        share = float((torch.cat([_predictions(output) for output in outputs]) == labels).float().mean())
        accuracy = f"accuracy {share:.1%} on {len(sample)} ID images"
        doubts = [*_accuracy_doubts(detector, share, accuracy, id_images, labels, batcher), *doubts]
    require(force or not doubts, f"{'. '.join(doubts[:1])}. {GO_ON}")

    probe = [] if noise else id_scores[:PROBE_IMAGES].tolist()
    differentiable, seconds = _time_gradient(objective, id_images)
    return Preflight(accuracy, probe, noise, differentiable, seconds, [doubt.partition(";")[0] for doubt in doubts])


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
        return torch.stack([objective.score(batch)[: len(subjects)] for _ in range(draws)]).double().nan_to_num()

    finite = scores[scores.isfinite()].double()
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
    shared = {name: int(np.isin(images.hashes, inputs.id.hashes).sum()) for name, images in inputs.ood.items()}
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


def _check_classes(classes: int, inputs: Inputs) -> None:
    labelled = int(inputs.id.labels.max()) + 1
    require(
        labelled <= classes and inputs.suite.classes in (None, classes),
        f"wrong class count: the detector has {classes} real classes and the ID data "
        f"{inputs.suite.classes or labelled}; check --classes, the checkpoint and the ID set",
    )


def _accuracy_doubts(
    detector: Detector, share: float, accuracy: str, images: Tensor, labels: Tensor, batcher: Batcher
) -> list[str]:
    chance, model = 1 / detector.classes, detector.model
    if model is not None and images.shape[1] == 3 and share < 1 - BETTER_NORMALIZATION:
        for name, normalization in NORMALIZATIONS.items():
            if normalization != model.normalization:
                other = _accuracy_of(
                    PixelInput(model.network, normalization).to(images.device),
                    detector.classes,
                    images,
                    labels,
                    batcher,
                )
                if other > share + max(BETTER_NORMALIZATION, 1.5 / math.sqrt(len(labels))):
                    return [
                        f"the normalisation looks wrong: {accuracy}, but {other:.1%} with --normalize {name}; "
                        "give the mean and std that the model was trained with"
                    ]
    if detector.classes > 1 and share < chance + NEAR_CHANCE * (1 - chance):
        return [
            f"{accuracy} is near chance ({chance:.1%}); "
            "check --normalize, --classes, the weights and the order of the labels"
        ]
    return []


@torch.no_grad()
def _accuracy_of(model: PixelInput, classes: int, images: Tensor, labels: Tensor, batcher: Batcher) -> float:
    logits = torch.cat(batcher.map(lambda rows: Classifier(model, images).logits(images[rows]), len(images)))
    return float((logits[:, :classes].argmax(1) == labels).float().mean())


def _time_gradient(objective: Objective, images: Tensor) -> tuple[bool, float]:
    batch, differentiable = images[: objective.batcher.size], True
    try:
        objective.slope(batch, open_targets(batch))
    except (ModelError, RuntimeError):
        differentiable = False
        objective = replace(objective, detector=WithoutGradient(objective.detector))
    began = time.perf_counter()
    objective.slope(batch, open_targets(batch)).gradient.cpu()
    return differentiable, (time.perf_counter() - began) / len(batch)
