"""A benchmark for adversarially robust out-of-distribution detection."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from oodarena.attacks.errors import InputError

if TYPE_CHECKING:
    from oodarena.checking import check
    from oodarena.comparing import compare, render
    from oodarena.evaluating import evaluate
    from oodarena.training import train
    from oodarena.verifying import verify

__all__ = ["InputError", "check", "compare", "evaluate", "render", "train", "verify"]

_HOMES = {
    "check": "checking",
    "compare": "comparing",
    "render": "comparing",
    "evaluate": "evaluating",
    "train": "training",
    "verify": "verifying",
}


def __getattr__(name: str) -> Any:
    """Every import of the package runs this file, so torch and pandas wait until they are needed."""
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
