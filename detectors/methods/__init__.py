"""Training methods, one in each file. Naming them imports no torch."""

from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from oodarena.detectors.methods.method import Method

ENTRY_POINT_GROUP = "oodarena.detectors"


class Entry(NamedTuple):
    module: str
    summary: str
    paper: str = ""
    certified: bool = False
    """Trained so that bounds on its score are tight."""


METHODS = {
    "plain": Entry("plain", "cross-entropy on ID images alone"),
    "oe": Entry("oe", "Outlier Exposure", "Hendrycks et al. 2019"),
    "ssl": Entry("ssl", "self-supervised reject classes", "Mohseni et al. 2020"),
    "acet": Entry("acet", "uniform output on attacked outliers", "Hein et al. 2019"),
    "atom": Entry("atom", "a reject class for mined, attacked outliers", "Chen et al. 2021"),
    "in-out": Entry("in_out", "adversarial training on ID images and outliers", "Augustin et al. 2020"),
    "ours": Entry("diting", "DiTing, also named diting", "Zhou et al. 2024"),
    "good": Entry("good", "uniform output on whole balls around outliers", "Bitterwolf et al. 2020", certified=True),
    "prood": Entry("prood", "a certified discriminator beside any classifier", "Meinke et al. 2022", certified=True),
    "halo": Entry("halo", "steady outputs on attacked ID images and outliers", "arXiv 2502.19755"),
    "atd": Entry("atd", "an adversarially trained discriminator on robust features", "Azizmalayeri et al. 2022"),
}


def canonical_name(name: str) -> str:
    lowered = "ours" if name.lower() == "diting" else name.lower()
    return lowered if lowered in METHODS else name


def load_method(name: str) -> "Method":
    method: Method = import_module(f"{__name__}.{METHODS[canonical_name(name)].module}").METHOD
    return method
