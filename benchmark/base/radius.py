"""Radii as users type and read them."""

import math

from oodarena.attacks.registry import NORMS
from oodarena.base.errors import InputError, require, require_choice


def parse_fraction(text: str | float) -> float:
    """Read `0.1` or `8/255`."""
    numerator, slash, denominator = str(text).partition("/")
    try:
        return float(numerator) / (float(denominator) if slash else 1)
    except (ValueError, ZeroDivisionError):
        raise InputError(f"{text!r} is not a number or a fraction such as 8/255") from None


def check_radius(norm: str, eps: float) -> None:
    require_choice("norm", norm, NORMS)
    require(math.isfinite(eps) and eps >= 0, f"eps must be a finite number, 0 or more, not {eps:g}")
    require(
        eps <= NORMS[norm].largest, f"eps = {eps:g} is larger than the pixel range [0, 1]; did you mean {eps:g}/255?"
    )


def format_radius(eps: float) -> str:
    levels = eps * 255
    is_short = eps == round(eps, 4)
    return f"{round(levels)}/255" if not is_short and abs(levels - round(levels)) < 1e-9 else f"{eps:.10g}"
