"""Training methods, one in each file. Naming them imports no torch."""

from importlib import import_module
from typing import TYPE_CHECKING

from oodarena.base.errors import look_up

if TYPE_CHECKING:
    from oodarena.detectors.methods.method import Method

ENTRY_POINT_GROUP = "oodarena.detectors"
METHODS = {
    "plain": ("plain", "cross-entropy on ID images alone"),
    "oe": ("oe", "Outlier Exposure (Hendrycks et al. 2019)"),
    "ssl": ("ssl", "self-supervised reject classes (Mohseni et al. 2020)"),
    "acet": ("acet", "uniform output on attacked outliers (Hein et al. 2019)"),
    "atom": ("atom", "a reject class for mined, attacked outliers (Chen et al. 2021)"),
    "in-out": ("in_out", "adversarial training on ID images and outliers (Augustin et al. 2020)"),
    "ours": ("diting", "DiTing (Zhou et al. 2024), also named diting"),
}
"""Each name's module and summary."""


def canonical_name(name: str) -> str:
    lowered = "ours" if name.lower() == "diting" else name.lower()
    return lowered if lowered in METHODS else name


def load_method(name: str) -> "Method":
    module, _ = look_up("detector", canonical_name(name), METHODS)
    method: Method = import_module(f"{__name__}.{module}").METHOD
    return method
