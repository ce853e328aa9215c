"""Which code this user has named to `bench run`. A run folder from someone else cannot make `verify` run any other."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from oodarena.base.files import digest, private_cache
from oodarena.base.options import split_settings
from oodarena.loading.hubs.names import hub_reference
from oodarena.loading.user_code import absolute_reference


def _markers(named: Iterable[object]) -> dict[str, Path]:
    names = [split_settings(part)[0] for part in named if isinstance(part, str) and not hub_reference(part)]
    references = [absolute_reference(name) for name in names if ":" in name]
    return {reference: private_cache() / "known-code" / digest(reference) for reference in references}


def remember_code(named: Iterable[object]) -> None:
    for marker in _markers(named).values():
        with suppress(OSError):  # With a read-only home folder, `verify` asks for the code by name.
            marker.parent.mkdir(parents=True, exist_ok=True)
            marker.touch()


def unknown_code(named: Iterable[object]) -> list[str]:
    return [reference for reference, marker in _markers(named).items() if not marker.exists()]
