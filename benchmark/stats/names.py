"""The metrics that can be named, and what each means."""

import re
from dataclasses import dataclass

from oodarena.base.errors import InputError


@dataclass(frozen=True)
class Kind:
    title: str
    meaning: str
    better: int
    """1 if higher is better, -1 if lower is, and 0 if neither."""
    digits: int = 1


KINDS = {
    "acc": Kind("Acc", "the share of ID images whose top real class is right", 1),
    "auc": Kind("AUC", "by ranks, with OOD as the positive class and half credit for ties", 1),
    "tprN": Kind("TPR-{}", "OOD images strictly beyond the threshold that accepts at least {}% of clean ID images", 1),
    "mmsp": Kind("MMSP", "the mean of the largest softmax value among the real classes", -1, 3),
    "aupr-out": Kind("AUPR-Out", "average precision with OOD as the positive class; it depends on the sample sizes", 1),
    "aupr-in": Kind("AUPR-In", "average precision with ID as the positive class; it depends on the sample sizes", 1),
    "fprN-id-positive": Kind("FPR{} (ID positive)", "OOD images accepted when {}% of ID images are accepted", -1),
    "fprN-ood-positive": Kind("FPR{} (OOD positive)", "ID images rejected when {}% of OOD images are rejected", -1),
    "false-alarmsN": Kind(
        "False alarms-{}", "attacked ID images beyond the threshold that accepts {}% of clean ones", -1
    ),
    "thresholdN": Kind("Threshold-{}", "the score, in its own units, that accepts at least {}% of clean ID images", 0),
    "gradients": Kind("Gradients", "the mean number of backward passes for an image", 0, 0),
}
LEVELS = (80, 85, 90, 95)


@dataclass(frozen=True)
class Metric:
    name: str
    family: str
    level: float = 0

    @property
    def kind(self) -> Kind:
        return KINDS[self.family]

    @property
    def title(self) -> str:
        return self.kind.title.format(f"{self.level:g}")

    @property
    def meaning(self) -> str:
        return self.kind.meaning.format(f"{self.level:g}")

    def format(self, value: float) -> str:
        return f"{value:.{self.kind.digits}f}" if self.family != "thresholdN" else f"{value:.10g}"


def parse_metric(text: str) -> Metric:
    name = text.strip().lower()
    number = re.search(r"-?(\d+(?:\.\d+)?)", name)
    family = name.replace(number[0], "N", 1) if number else name
    level = float(number[1]) if number else 0
    if family not in KINDS or ("N" in family and not 0 < level <= 100):
        raise InputError(f"unknown metric {text!r}; choose from {', '.join(KINDS)}, with N above 0 and up to 100")
    return Metric(family.replace("N", f"{level:g}"), family, level)
