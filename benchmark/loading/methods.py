"""Whatever names a training method, and the settings that the method takes."""

import inspect
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from oodarena.base.errors import refusing, require, require_choice
from oodarena.base.options import split_settings
from oodarena.detectors.methods import METHODS, canonical_name, load_method
from oodarena.detectors.methods.method import Method
from oodarena.detectors.scores import SCORES
from oodarena.loading.references import is_plug_in, load_plug_in, registered
from oodarena.loading.user_code import running
from oodarena.loading.weights import Card

T = TypeVar("T")
METHOD_CODE, NETWORK_CODE = "method code", "network code"
REQUIRED = inspect.Parameter.empty


@dataclass(frozen=True)
class NamedMethod:
    name: str
    method: Method
    settings: dict[str, Any]
    code: str | None = None
    """The fingerprint of a plug-in."""


def find_method(given: Any) -> NamedMethod:
    """A built-in name or a plug-in, with or without settings. A plug-in is a `Method` or a bare loss."""
    if isinstance(given, str):
        name, settings = split_settings(given)
        if (name := canonical_name(name)) in METHODS:
            return NamedMethod(name, load_method(name), settings)
        if not is_plug_in(given, "method"):
            require_choice("detector", name, [*METHODS, *registered("method"), "FILE.py:NAME"])
    plug_in = load_plug_in(given, "method")
    method = plug_in.found if isinstance(plug_in.found, Method) else Method(plug_in.found)
    require(
        callable(method.loss) and not inspect.isclass(method.loss) and inspect.signature(method.loss).parameters,
        f"{plug_in.name} must be a function loss(step, **settings) or a Method, to be trained",
    )
    name = load_plug_in(method.loss, "method").name if isinstance(given, Method) else plug_in.name
    require(canonical_name(name) not in METHODS, f"{name} is a built-in method; give yours another name")
    require_built_in_score(method.score, name)
    return NamedMethod(name, method, plug_in.settings, plug_in.code)


def as_typed(given: Any, name: str) -> str:
    return given if isinstance(given, str) else f"<the Python object {name}>"


def require_built_in_score(score: str, subject: str) -> None:
    """Weights name their score, and must not name code."""
    require_choice(f"score of {subject},", split_settings(score)[0], SCORES)


def default_settings(method: Method) -> dict[str, Any]:
    """The keyword parameters of its functions, each with its default or `REQUIRED`."""
    functions = [function for function in (method.loss, method.join) if function]
    found = {name: default for function in functions for name, default in _keywords(function).items()}
    return {name: default for name, default in found.items() if name not in (*method.stages, "shape", "classes")}


def given(card: Card) -> dict[str, Any]:
    """What a method's functions can ask for by the names of their parameters, apart from its stages."""
    return card.settings | {"shape": tuple(card.shape), "classes": card.classes}


def bound(function: Callable[..., T], values: Mapping[str, Any]) -> Callable[..., T]:
    """`function` with those of the values that it asks for."""
    return partial(function, **{name: values[name] for name in _keywords(function) if name in values})


def _keywords(function: Callable[..., Any]) -> dict[str, Any]:
    after_first = list(inspect.signature(function).parameters.values())[1:]
    return {part.name: part.default for part in after_first if part.kind not in (part.VAR_POSITIONAL, part.VAR_KEYWORD)}


def reporting(card: Card) -> AbstractContextManager[None]:
    """An error shows the user's frames, where code of theirs takes part."""
    return running(f"the method {card.method}") if card.code or card.needs else refusing()
