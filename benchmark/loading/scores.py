"""Scores by name."""

import math

from oodarena.base.errors import InputError, require, require_choice
from oodarena.base.radius import parse_fraction
from oodarena.detectors.scores import SCORES


def parse_score(text: str) -> tuple[str, dict[str, float]]:
    """Read `knn` or `knn:k=10`."""
    name, *pairs = text.strip().lower().split(":")
    require_choice("score", name, SCORES)
    try:
        settings = {key: parse_fraction(value) for key, value in (pair.split("=") for pair in pairs)}
    except ValueError:
        raise InputError(f"cannot read the score {text!r}; settings go like energy:temperature=2") from None
    for key, value in settings.items():
        require(math.isfinite(value) and value >= 0, f"{name}: {key} must be a finite number, 0 or more")
    return name, settings
