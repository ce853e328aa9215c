"""The error that every layer raises for something that the user can mend."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from difflib import get_close_matches
from typing import TypeVar

T = TypeVar("T")


class InputError(ValueError):
    """Bad input or a failed preflight. The message names the cause; `bench` exits with status 2."""


class OurFault(RuntimeError):
    """A result that cannot be right, whatever the user gave."""

    def __str__(self) -> str:
        return f"{self.args[0]}. This is a fault in oodarena, so the run stops; please report it"


def require(condition: object, message: str) -> None:
    if not condition:
        raise InputError(message)


def require_choice(kind: str, name: str, choices: Iterable[str]) -> None:
    choices = list(choices)
    if name not in choices:
        hint = "".join(f". Did you mean {near}?" for near in get_close_matches(str(name), choices, 1))
        raise InputError(f"unknown {kind} {name!r}; choose from {', '.join(choices)}{hint}")


@contextmanager
def refusing() -> Iterator[None]:
    """`attacks/` and `detectors/` know no user, and refuse an argument by ValueError. Here that argument is input."""
    try:
        yield
    except InputError:
        raise
    except ValueError as error:
        raise InputError(str(error)) from error


def look_up(kind: str, name: str, table: Mapping[str, T]) -> T:
    require_choice(kind, name, table)
    return table[name]
