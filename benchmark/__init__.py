"""A benchmark for adversarially robust out-of-distribution detection."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from oodarena.base.errors import InputError

if TYPE_CHECKING:
    from oodarena.api.check import check
    from oodarena.api.compare import compare, render
    from oodarena.api.evaluate import evaluate
    from oodarena.api.sweep import sweep
    from oodarena.api.train import train
    from oodarena.api.verify import verify

__all__ = ["InputError", "check", "compare", "evaluate", "render", "sweep", "train", "verify"]

_HOMES = {
    "check": "api.check",
    "compare": "api.compare",
    "render": "api.compare",
    "evaluate": "api.evaluate",
    "sweep": "api.sweep",
    "train": "api.train",
    "verify": "api.verify",
}


def __getattr__(name: str) -> Any:
    """Every import of the package runs this file, so torch and pandas wait until they are needed."""
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
