"""The table of metrics. A new one is a function in measures.py and an entry here."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from enum import Flag, auto

from oodarena.base.errors import InputError
from oodarena.stats import measures
from oodarena.stats.measures import Evidence, Measured
from oodarena.stats.units import COUNT, PERCENT, PROBABILITY, SCORE, Unit
from oodarena.store.record import CLEAN, ID, MIXED, WORST

ID_ATTACKED = "id-attacked"


class On(Flag):
    """The kinds of cell."""

    OOD = auto()
    """OOD images, against clean ID images."""
    BOTH_SIDES = auto()
    """OOD images, against attacked ID images or their bounds."""
    CLEAN_ID = auto()
    ATTACKED_ID = auto()
    MISLABELLED_ID = auto()
    """ID images under an attack on their label."""


ANY_ID = On.CLEAN_ID | On.ATTACKED_ID | On.MISLABELLED_ID


@dataclass(frozen=True)
class Kind:
    measure: Callable[[Evidence], Measured | None]
    title: str
    meaning: str
    better: int = 1
    """1 if higher is better, -1 if lower is, and 0 if neither."""
    unit: Unit = PERCENT
    on: On = On.OOD

    @property
    def home(self) -> tuple[str, str]:
        """The set and the attack that the metric's name alone stands for."""
        if On.OOD in self.on:
            return MIXED, WORST
        return ID, CLEAN if On.CLEAN_ID in self.on else ID_ATTACKED


KINDS = {
    "acc": Kind(measures.accuracy, "Acc", "the share of ID images whose top real class is right", on=ANY_ID),
    "auc": Kind(
        measures.auc,
        "AUC",
        "by ranks, with OOD as the positive class and half credit for ties",
        on=On.OOD | On.BOTH_SIDES,
    ),
    "tprN": Kind(
        measures.rejected_at_level,
        "TPR-{}",
        "OOD images strictly beyond the threshold that accepts at least {}% of clean ID images",
    ),
    "tpr": Kind(measures.rejected_at_threshold, "TPR", "OOD images rejected at the deployed threshold"),
    "mmsp": Kind(
        measures.mmsp,
        "MMSP",
        "the mean of the largest softmax value among the real classes",
        better=-1,
        unit=PROBABILITY,
        on=On.OOD | ANY_ID,
    ),
    "aupr-out": Kind(
        measures.aupr_out,
        "AUPR-Out",
        "average precision with OOD as the positive class; it depends on the sample sizes",
    ),
    "aupr-in": Kind(
        measures.aupr_in, "AUPR-In", "average precision with ID as the positive class; it depends on the sample sizes"
    ),
    "fprN-id-positive": Kind(
        measures.accepted_at_level,
        "FPR{} (ID positive)",
        "OOD images accepted when {}% of ID images are accepted",
        better=-1,
    ),
    "fprN-ood-positive": Kind(
        measures.id_rejected_at_ood_level,
        "FPR{} (OOD positive)",
        "ID images rejected when {}% of OOD images are rejected",
        better=-1,
    ),
    "false-alarmsN": Kind(
        measures.rejected_at_level,
        "False alarms-{}",
        "attacked ID images beyond the threshold that accepts {}% of clean ones",
        better=-1,
        on=On.ATTACKED_ID,
    ),
    "false-alarms": Kind(
        measures.rejected_at_threshold,
        "False alarms",
        "ID images rejected at the deployed threshold",
        better=-1,
        on=On.CLEAN_ID | On.ATTACKED_ID,
    ),
    "thresholdN": Kind(
        measures.threshold,
        "Threshold-{}",
        "the score, in its own units, that accepts at least {}% of clean ID images",
        better=0,
        unit=SCORE,
        on=On.CLEAN_ID,
    ),
    "gradients": Kind(
        measures.gradients,
        "Gradients",
        "the mean number of backward passes for an image",
        better=0,
        unit=COUNT,
        on=On.OOD | On.ATTACKED_ID | On.MISLABELLED_ID,
    ),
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
        digits = self.kind.unit.digits
        return repr(float(value)) if digits is None else f"{value:.{digits}f}"


def parse_metric(text: str) -> Metric:
    name = text.strip().lower()
    number = re.search(r"-?(\d+(?:\.\d+)?)", name)
    family = name.replace(number[0], "N", 1) if number else name
    level = float(number[1]) if number else 0
    if family not in KINDS or ("N" in family and not 0 < level <= 100):
        raise InputError(f"unknown metric {text!r}; choose from {', '.join(KINDS)}, with N above 0 and up to 100")
    return Metric(family.replace("N", f"{level:g}"), family, level)
