"""What loading a detector needs to know about the data."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from oodarena.detectors.classifier import Classifier, TrainingFeatures


@dataclass(frozen=True)
class Setting:
    sample: Tensor
    """A few ID images, on the device."""
    classes: int | None
    """K, as far as the suite, the class map or the labels tell."""
    fit: Callable[[Classifier, str, int], tuple[TrainingFeatures, str]] | None
    """Given a classifier, its fingerprint and its bytes per image: training features, and their fingerprint."""
    may_lack_classes: bool = False
    """Whether K is only the highest label that occurs."""
    keeps_dropout: bool = True
