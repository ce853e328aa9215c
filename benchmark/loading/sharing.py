"""Passes over clean images that need not be made twice."""

import hashlib
from dataclasses import dataclass, field

from torch import Tensor

from oodarena.detectors.classifier import Classifier, Pass

FIRST_IMAGES = 512
"""The preflight's ID images, and the same again at the start of the run."""


@dataclass
class SharedPasses:
    """One score keeps the batches that the preflight has scored. Several keep all, for each other."""

    classifier: Classifier
    keeps_all: bool
    _kept: dict[bytes, tuple[Tensor | None, Tensor | None]] = field(default_factory=dict)
    _seen: int = 0

    def __call__(self, images: Tensor) -> Pass:
        self._seen += len(images)
        if not self.keeps_all and self._seen > FIRST_IMAGES:
            return self.classifier.run(images)
        key = hashlib.sha256(images.cpu().contiguous().numpy().data).digest()
        if key not in self._kept:
            self._kept[key] = self.classifier.network(images, self.classifier.reads_features)
        logits, features = (None if part is None else part.clone() for part in self._kept[key])
        return Pass(self.classifier, images, logits, features)
