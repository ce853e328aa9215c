"""A trained classifier of the user's, for a method that builds on one."""

import hashlib
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import nn

from oodarena.base.errors import require
from oodarena.detectors.methods import METHODS, load_method
from oodarena.detectors.networks.build import PixelInput
from oodarena.detectors.networks.names import Normalization
from oodarena.loading.assembly import returning_logits
from oodarena.loading.choice import DetectorChoice
from oodarena.loading.methods import as_typed
from oodarena.loading.models import load_model
from oodarena.loading.references import is_plug_in
from oodarena.loading.user_code import running
from oodarena.training.batches import TrainingData

CHECKED_IMAGES = 256


@dataclass(frozen=True)
class Wrapped:
    network: nn.Module
    arch: str
    normalization: Normalization | None
    needs: dict[str, str]

    @cached_property
    def fingerprint(self) -> str:
        hashed = hashlib.sha256()
        for name, tensor in self.network.state_dict().items():
            hashed.update(name.encode() + tensor.cpu().contiguous().flatten().view(torch.uint8).numpy().tobytes())
        return hashed.hexdigest()[:16]

    @torch.no_grad()
    def checked_accuracy(self, data: TrainingData, classes: int) -> float:
        """On a sample of the training images. A classifier that cannot be right is refused before any training."""
        rows = torch.randperm(len(data.images), generator=torch.Generator().manual_seed(0))[:CHECKED_IMAGES]
        model = PixelInput(self.network, self.normalization).to(data.images.device, torch.float32).eval()
        with running("the classifier"):
            logits = torch.cat([model(part / 255) for part in data.images[rows].split(16)])
        require(
            logits.shape[1] == classes,
            f"the classifier has {logits.shape[1]} outputs; to be wrapped it needs one for each of {classes} classes",
        )
        is_softmax = (logits >= 0).all() and ((logits.sum(1) - 1).abs() < 1e-4).all()
        require(not is_softmax, "the classifier ends in a softmax; make it return the logits from before that layer")
        accuracy = float((logits.argmax(1) == data.labels[rows]).float().mean())
        require(
            accuracy > min(2 / classes, 0.6),
            f"the classifier is right on {accuracy:.0%} of the training images, which is near chance; "
            "check --normalize, the order of the classes, and that its weights are loaded",
        )
        return accuracy


def wrapped_classifier(choice: DetectorChoice, shape: tuple[int, ...]) -> Wrapped:
    model = load_model(choice, shape)
    if model.card and model.card.method in METHODS:
        maker = load_method(model.card.method)
        require(
            not (maker.join or model.card.recipe["arch"] in maker.architectures),
            f"{choice.checkpoint} holds {model.card.method}, whose network cannot be wrapped; give a plain classifier",
        )
    needs = {}
    if choice.model is not None:
        needs["--model"] = as_typed(choice.model, model.name)
    elif choice.arch is not None and is_plug_in(choice.arch, "network"):
        needs["--arch"] = as_typed(choice.arch, model.name)
    arch = model.name.rpartition("/")[2] if needs else model.name
    return Wrapped(returning_logits(model.network), arch, model.normalization, needs)
