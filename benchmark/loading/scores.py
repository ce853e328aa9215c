"""A score by its name, or the user's own."""

import inspect
import math
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any

import torch
from torch import Tensor

from oodarena.base.errors import InputError, require, require_choice
from oodarena.base.files import digest
from oodarena.base.options import split_settings
from oodarena.detectors.classifier import Classifier, Pass, Scorer
from oodarena.detectors.scores import SCORES
from oodarena.loading.plug_ins import OWN_SCORE, as_scores
from oodarena.loading.references import is_plug_in, load_plug_in, registered, require_settings
from oodarena.loading.user_code import recorded_reference, running

USAGE = "a score is a function of the model and its settings, and returns a function from a pass to scores"


@dataclass(frozen=True)
class Score:
    text: str
    """As tables show it."""
    function: Callable[..., Scorer]
    settings: dict[str, Any]
    identity: tuple[object, ...]
    recorded: str | None
    """What names it again. An object that only this process has cannot be named."""
    is_users: bool = False

    @torch.no_grad()
    def scorer(self, classifier: Classifier) -> Scorer:
        with self._guard():
            found = self.function(classifier, **self.settings)
        require(callable(found), f"{self.text} returned a {type(found).__name__}; {USAGE}")

        def checked(seen: Pass) -> Tensor:
            with self._guard():
                return as_scores(found(seen), seen.images, f"the score {self.text}")

        return checked if self.is_users else found

    def _guard(self) -> AbstractContextManager[None]:
        return running(f"the score {self.text}") if self.is_users else nullcontext()


def is_built_in(given: object) -> bool:
    """Refuses a name that is neither ours nor a plug-in's."""
    if isinstance(given, str) and split_settings(given.lower())[0] in SCORES:
        return True
    if isinstance(given, str) and given.lower().partition(":")[0].strip() in SCORES:
        raise InputError(f"cannot read the score {given!r}; settings go like energy:temperature=2")
    if not is_plug_in(given, "score"):
        require_choice("score", split_settings(str(given))[0], [*SCORES, *registered("score"), "FILE.py:NAME"])
    return False


def find_score(given: Any) -> Score:
    return _built_in(given.strip().lower()) if is_built_in(given) else _plug_in(given)


def _built_in(text: str) -> Score:
    name, settings = split_settings(text)
    function = resolve_name(f"oodarena.detectors.scores.{SCORES[name].function}")
    require_settings(function, settings, name)
    for key, value in settings.items():
        default = inspect.signature(function).parameters[key].default
        if isinstance(default, bool):
            require(isinstance(value, bool), f"{name}: {key} must be true or false")
        elif not isinstance(default, str):
            is_fit = not isinstance(value, str) and math.isfinite(value) and value >= 0
            require(is_fit, f"{name}: {key} must be a finite number, 0 or more")
            settings[key] = float(value)
    return Score(text, function, settings, (name, settings), text)


def _plug_in(given: Any) -> Score:
    plug_in = load_plug_in(given, "score")
    require(callable(plug_in.found), f"{plug_in.name} is a {type(plug_in.found).__name__}; {USAGE}")
    require_settings(plug_in.found, plug_in.settings, plug_in.name)
    # A score's name says in which units it is stored.
    name = f"own-{plug_in.name}" if plug_in.name.lower() in (*SCORES, OWN_SCORE) else plug_in.name
    text = ":".join([name, *(f"{key}={value}" for key, value in plug_in.settings.items())])
    recorded = recorded_reference(given) if isinstance(given, str) else None
    return Score(text, plug_in.found, plug_in.settings, (digest(plug_in.fingerprint),), recorded, is_users=True)
