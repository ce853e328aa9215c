"""Where an image's ball may lie. Under `--threat ball` that is around the image itself."""

from collections.abc import Sequence
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import ClassVar

from torch import Tensor

from oodarena.attacks.entry import Attack
from oodarena.attacks.objective import Worst
from oodarena.attacks.registry import COMPANIONS, MSP_SEARCH, THREATS
from oodarena.attacks.threats import Threat


@dataclass
class Displaced(Worst):
    origins: Tensor | None = None
    """For each image, which of its balls the point lies in. 0 is that around the image itself."""


@dataclass(frozen=True)
class Scenario:
    threat: Threat
    seed: int
    has_origins: ClassVar[bool] = False

    def attacks(self, battery: dict[str, Attack], for_msp: bool) -> dict[str, Attack]:
        """All the attacks on outliers. `for_msp` asks for the highest MSP too, where that is not the score."""
        is_thorough = any(attack.thorough for attack in battery.values())
        return battery | ({MSP_SEARCH: COMPANIONS[MSP_SEARCH]} if for_msp and is_thorough else {})

    def escalation(self, attack: Attack, origins: Tensor | None) -> Attack:
        """The attack as it follows up on images whose worst cases so far have these origins."""
        return attack

    def centres(self, images: Tensor, keys: Sequence[int], origins: Tensor | None) -> Tensor:
        """The centres of the balls with these origins. `keys` are the hashes of the images."""
        return images

    def admits(self, centres: Tensor, points: Tensor, origins: Tensor | None) -> Tensor:
        return self.threat.admits(centres, points)


def scenario(name: str, threat: Threat, seed: int) -> Scenario:
    found: Scenario = resolve_name(f"oodarena.attacks.{THREATS[name].scenario}")(threat, seed)
    return found
