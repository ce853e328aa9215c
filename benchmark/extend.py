"""What plug-in attacks, methods and scores are written against. The built-in ones use the same."""

from oodarena.attacks.losses import Output, log_probability, margin
from oodarena.attacks.search import Search
from oodarena.attacks.threats import Threat
from oodarena.detectors.classifier import Classifier, Pass
from oodarena.detectors.methods.method import Method, label_loss, uniform_loss
from oodarena.detectors.methods.step import Step

__all__ = [
    "Classifier",
    "Method",
    "Output",
    "Pass",
    "Search",
    "Step",
    "Threat",
    "label_loss",
    "log_probability",
    "margin",
    "uniform_loss",
]
