"""Which code this user has named to `bench run`. A run folder from someone else cannot make `verify` run any other."""

from contextlib import suppress
from pathlib import Path

from oodarena.data.catalogue import private_cache
from oodarena.detectors.choice import DetectorChoice
from oodarena.detectors.files import digest
from oodarena.detectors.user_code import absolute_reference


def _markers(choice: DetectorChoice) -> dict[str, Path]:
    references = [
        absolute_reference(part) for part in (choice.detector, choice.model) if isinstance(part, str) and ":" in part
    ]
    return {reference: private_cache() / "known-code" / digest(reference) for reference in references}


def remember_code(choice: DetectorChoice) -> None:
    for marker in _markers(choice).values():
        with suppress(OSError):  # With a read-only home folder, `verify` asks for the code by name.
            marker.parent.mkdir(parents=True, exist_ok=True)
            marker.touch()


def unknown_code(choice: DetectorChoice) -> list[str]:
    return [reference for reference, marker in _markers(choice).items() if not marker.exists()]
