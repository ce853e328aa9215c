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
    """As it would be typed: a short decimal, or else a short number of 255ths."""
    levels = round(eps * 255, 4)
    is_in_levels = eps != round(eps, 4) and math.isclose(levels, eps * 255, rel_tol=1e-12)
    is_shorter = len(f"{levels:g}/255") <= len(f"{eps:.10g}")
    return f"{levels:g}/255" if is_in_levels and is_shorter else f"{eps:.10g}"
