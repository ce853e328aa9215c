"""The user's model or detector, however it is named."""

import inspect
from functools import partial
from typing import Any

from oodarena.base.files import digest
from oodarena.loading.references import load_plug_in, require_settings
from oodarena.loading.user_code import running, without_arguments


def users_object(given: Any, kind: str) -> tuple[Any, str]:
    """The object, and the fingerprint of its files and settings. What is given in Python has none."""
    if not isinstance(given, str):
        return _built(given, {}, f"the {kind}"), ""
    plug_in = load_plug_in(given, kind)
    return _built(plug_in.found, plug_in.settings, plug_in.name), digest(plug_in.code, plug_in.settings)


def _built(found: Any, settings: dict[str, Any], subject: str) -> Any:
    """Call a function or class that needs nothing but its settings. Anything else gets them beside the images."""
    maker = found.func if isinstance(found, partial) else found
    if inspect.isfunction(maker) or inspect.isclass(maker):
        needed = [
            part.name
            for part in inspect.signature(found).parameters.values()
            if part.default is part.empty and part.kind not in (part.VAR_POSITIONAL, part.VAR_KEYWORD)
        ]
        if set(needed) <= settings.keys():
            require_settings(found, settings, subject, taken=0)
            with running(subject), without_arguments():
                return found(**settings)
    if not settings or not callable(found):
        return found
    require_settings(getattr(found, "forward", found), settings, subject)
    return partial(found, **settings)
