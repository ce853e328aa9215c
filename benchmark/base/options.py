"""Lists and settings as users type them."""

from contextlib import suppress
from typing import Any

from oodarena.base.errors import InputError, require
from oodarena.base.radius import parse_fraction


def listed(value: Any) -> list[Any]:
    """One value, several, or several joined by commas."""
    if isinstance(value, str):
        return [part.strip() for part in value.split(",") if part.strip()]
    return (
        [part for item in value for part in listed(item)]
        if hasattr(value, "__len__") and not callable(value)
        else [value]
    )


def split_settings(text: str) -> tuple[str, dict[str, Any]]:
    """Read `knn:k=10` or `mine.py:attack:steps=50` as a name and its settings."""
    parts, settings = text.strip().split(":"), dict[str, Any]()
    while len(parts) > 1 and "=" in parts[-1]:
        key, _, value = (part.strip() for part in parts.pop().partition("="))
        require(key and value, f"cannot read {text!r}; settings go like energy:temperature=2")
        require(key not in settings, f"{text!r} sets {key} twice")
        settings[key] = _typed(value)
    return ":".join(parts), dict(reversed(settings.items()))


def _typed(text: str) -> Any:
    with suppress(ValueError):
        return int(text)
    with suppress(InputError):
        return parse_fraction(text)
    return {"true": True, "false": False}.get(text.lower(), text)
