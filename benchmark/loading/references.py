"""A method, attack, score or network of the user's: FILE.py:NAME, module:NAME, an entry point or an object."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import entry_points
from typing import Any

from oodarena.base.errors import require_choice
from oodarena.base.files import digest
from oodarena.base.options import split_settings
from oodarena.loading.fingerprints import modules_fingerprint, object_fingerprint
from oodarena.loading.user_code import absolute_reference, resolve


@dataclass(frozen=True)
class PlugIn:
    found: Any
    name: str
    settings: dict[str, Any]
    reference: str | None
    """With an absolute path and without settings. None for an object that only this process has."""
    code: str
    """The fingerprint of its code, and of every module of the user's that it imports."""

    @property
    def fingerprint(self) -> str:
        return digest(self.code, self.name, self.settings)


def registered(kind: str) -> dict[str, str]:
    """The entry points in the group `oodarena.KINDs`."""
    return {entry.name: entry.value for entry in entry_points(group=f"oodarena.{kind}s")}


def is_plug_in(given: object, kind: str) -> bool:
    """Whether `given`, which is no built-in name, is something that `load_plug_in` takes."""
    return not isinstance(given, str) or ":" in (name := split_settings(given)[0]) or name in registered(kind)


def load_plug_in(given: Any, kind: str) -> PlugIn:
    if not isinstance(given, str):
        named = getattr(given, "func", given)
        name = getattr(named, "__name__", type(named).__name__).strip("<>")
        return PlugIn(given, name, {}, None, object_fingerprint(given))
    text, settings = split_settings(given)
    reference = absolute_reference(text if ":" in text else registered(kind)[text])
    found, module = resolve(reference)
    return PlugIn(found, text.rpartition(":")[2], settings, reference, modules_fingerprint([module]))


def require_settings(function: Callable[..., Any], settings: dict[str, Any], subject: str, taken: int = 1) -> None:
    """Each setting must be a parameter of `function`, after the `taken` ones that we pass."""
    parameters = list(inspect.signature(function).parameters.values())[taken:]
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
        for key in settings:
            require_choice(f"setting of {subject},", key, [parameter.name for parameter in parameters] or ["none"])
