"""The 19 corruptions of CIFAR-10-C (Hendrycks and Dietterich 2019), with its constants. This file imports no torch."""

from typing import NamedTuple


class Corruption(NamedTuple):
    function: str
    """MODULE:FUNCTION in this package, from images, a `Chance` and one severity's constants to images."""
    severities: tuple[tuple[float, ...], ...]


def _each(function: str, *severities: float | tuple[float, ...]) -> Corruption:
    return Corruption(function, tuple(each if isinstance(each, tuple) else (each,) for each in severities))


CORRUPTIONS = {
    "gaussian-noise": _each("noise:gaussian", 0.04, 0.06, 0.08, 0.09, 0.10),
    "shot-noise": _each("noise:shot", 500, 250, 100, 75, 50),
    "impulse-noise": _each("noise:impulse", 0.01, 0.02, 0.03, 0.05, 0.07),
    "speckle-noise": _each("noise:speckle", 0.06, 0.10, 0.12, 0.16, 0.20),
    "gaussian-blur": _each("blur:gaussian", 0.4, 0.6, 0.7, 0.8, 1),
    "defocus-blur": _each("blur:defocus", (0.3, 0.4), (0.4, 0.5), (0.5, 0.6), (1, 0.2), (1.5, 0.1)),
    "glass-blur": _each("blur:glass", (0.05, 1), (0.25, 1), (0.4, 1), (0.25, 2), (0.4, 2)),
    "motion-blur": _each("blur:motion", (6, 1), (6, 1.5), (6, 2), (8, 2), (9, 2.5)),
    "zoom-blur": _each("blur:zoom", 1.05, 1.10, 1.15, 1.20, 1.25),
    "contrast": _each("digital:contrast", 0.75, 0.5, 0.4, 0.3, 0.15),
    "brightness": _each("digital:brightness", 0.05, 0.1, 0.15, 0.2, 0.3),
    "saturate": _each("digital:saturate", (0.3, 0), (0.1, 0), (1.5, 0), (2, 0.1), (2.5, 0.2)),
    "jpeg": _each("digital:jpeg", 80, 65, 58, 50, 40),
    "pixelate": _each("digital:pixelate", 0.95, 0.9, 0.85, 0.75, 0.65),
    "elastic": _each(
        "digital:elastic", (0, 0, 0.08), (0.05, 0.2, 0.07), (0.08, 0.06, 0.06), (0.1, 0.04, 0.05), (0.1, 0.03, 0.03)
    ),
    "fog": _each("weather:fog", (0.2, 3), (0.5, 3), (0.75, 2.5), (1, 2), (1.5, 1.75)),
    "frost": _each("weather:frost", (1, 0.2), (1, 0.3), (0.9, 0.4), (0.85, 0.4), (0.75, 0.45)),
    "snow": _each(
        "weather:snow",
        (0.1, 0.2, 1, 0.6, 8, 3, 0.95),
        (0.1, 0.2, 1, 0.5, 10, 4, 0.9),
        (0.15, 0.3, 1.75, 0.55, 10, 4, 0.9),
        (0.25, 0.3, 2.25, 0.6, 12, 6, 0.85),
        (0.3, 0.3, 1.25, 0.65, 14, 12, 0.8),
    ),
    "spatter": _each(
        "weather:spatter",
        (0.62, 0.1, 0.7, 0.7, 0.5, False),
        (0.65, 0.1, 0.8, 0.7, 0.5, False),
        (0.65, 0.3, 1, 0.69, 0.5, False),
        (0.65, 0.1, 0.7, 0.69, 0.6, True),
        (0.65, 0.1, 0.5, 0.68, 0.6, True),
    ),
}
SEVERITIES = 5
ORIGINS = (("none", 0), *((name, severity) for name in CORRUPTIONS for severity in range(1, SEVERITIES + 1)))
"""What a stored `origin` stands for. New ones go at the end."""
