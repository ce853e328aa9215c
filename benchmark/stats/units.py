"""The units of figures, and of scores: as they are stored, and as users deploy them."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from oodarena.base.arrays import Array
from oodarena.base.errors import require


class Unit(NamedTuple):
    name: str
    low: float
    high: float
    digits: int | None
    """Decimals to print. None prints all that the value has."""


PERCENT = Unit("percent", 0, 100, 1)
PROBABILITY = Unit("probability", 0, 1, 3)
COUNT = Unit("count", 0, math.inf, 0)
SCORE = Unit("the score's own units", -math.inf, math.inf, None)


@dataclass(frozen=True)
class ScoreUnits:
    """A stored score is higher for OOD. A probability is stored as log-odds, which never saturate."""

    name: str
    stored_name: str
    sign: int = 1
    """1 if the score in its own units is higher for OOD too."""
    is_probability: bool = False

    @property
    def rule(self) -> str:
        return f"{self.name} is {'above' if self.sign > 0 else 'below'}"

    def own(self, stored: Array | float) -> Array:
        signed: Array = self.sign * np.asarray(stored, np.float64)
        return expit(signed) if self.is_probability else signed

    def stored(self, own: float) -> float:
        return self.sign * float(logit(own) if self.is_probability else own)

    def rejects(self, stored: Array, threshold: float) -> Array:
        """The decisions at a threshold in the score's own units."""
        return self.sign * self.own(stored) > self.sign * threshold

    def threshold(self, cut: float) -> float:
        """In own units, the shortest decimal that accepts the stored float32 score `cut` and none above it."""
        exact = float(self.own(cut))
        if not math.isfinite(cut):
            return exact
        # Staying below half of the gap makes a comparison in float32 agree with one in float64.
        gap = float(np.nextafter(np.float32(cut), np.float32(math.inf))) - cut
        middle, end = self.own(np.array([cut + 0.2 * gap, cut + 0.4 * gap]))
        rounded = (float(f"{value:.{digits}g}") for digits in range(1, 18) for value in (exact, middle))
        return next(value for value in rounded if min(exact, end) <= value <= max(exact, end))

    def saturates(self, threshold: float) -> bool:
        """Whether a float32 softmax is too coarse to be compared with this threshold."""
        return self.is_probability and not 1e-37 < threshold < 1 - 1e-5

    def require_threshold(self, value: float) -> None:
        require(math.isfinite(value), f"--threshold must be a finite number, not {value}")
        require(
            0 <= value <= 1 or not self.is_probability,
            f"--threshold {value:g} is not from 0 to 1: an image is rejected if its {self.rule} the threshold",
        )


_PROBABILITIES = {
    "msp": ScoreUnits("MSP", "log-odds of 1 − MSP", -1, True),
    "reject": ScoreUnits("reject mass", "log-odds of reject mass", 1, True),
}


def units_of(score: str) -> ScoreUnits:
    return _PROBABILITIES.get(score, ScoreUnits("score", "score"))
