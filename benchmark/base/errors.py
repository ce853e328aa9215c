"""The error that every layer raises for something that the user can mend."""

from collections.abc import Iterable, Mapping
from typing import TypeVar

T = TypeVar("T")


class InputError(ValueError):
    """Bad input or a failed preflight. The message names the cause; `bench` exits with status 2."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise InputError(message)


def require_choice(kind: str, name: str, choices: Iterable[str]) -> None:
    choices = list(choices)
    require(name in choices, f"unknown {kind} {name!r}; choose from {', '.join(choices)}")


def look_up(kind: str, name: str, table: Mapping[str, T]) -> T:
    require_choice(kind, name, table)
    return table[name]
