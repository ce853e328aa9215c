"""From the attacks that a user names to their entries, and to all the work that goes with them."""

from collections.abc import Container, Iterable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from oodarena.attacks.entry import Attack, Cost
from oodarena.attacks.masking.registry import ESCALATIONS
from oodarena.attacks.registry import ATTACKS, BATTERIES, COMPANIONS, CORRUPTION
from oodarena.attacks.search import Search
from oodarena.base.errors import require, require_choice
from oodarena.loading.references import PlugIn, is_plug_in, load_plug_in, registered, require_settings
from oodarena.loading.user_code import running
from oodarena.store.record import CARRIED, CERTIFIED, CLEAN, WORST

TAKEN_NAMES = (*ATTACKS, *BATTERIES, *COMPANIONS, *ESCALATIONS, CLEAN, WORST, CARRIED, CERTIFIED, CORRUPTION, "images")
SIDE_SUFFIXES = ("-attacked", "-certified")
GUESSED_PASSES = 100


@dataclass(frozen=True)
class Lineup:
    """The attacks on each kind of group, in the order in which they run."""

    on_ood: dict[str, Attack]
    on_id: dict[str, Attack]
    on_labels: dict[str, Attack]

    @property
    def everything(self) -> dict[str, Attack]:
        return self.on_ood | self.on_id | self.on_labels


def chosen_attacks(given: Iterable[Any]) -> dict[str, Attack]:
    built_in, own = set[str](), dict[str, Attack]()
    require(given := list(given), "--attacks is empty; `none` gives the clean scores alone")
    for part in given:
        name = part.lower() if isinstance(part, str) else ""
        if name not in (*BATTERIES, *ATTACKS) and is_plug_in(part, "attack"):
            plug_in = load_plug_in(part, "attack")
            name = "-".join([plug_in.name, *(f"{key}={value}" for key, value in plug_in.settings.items())])
            require_free_name(name, own, "the attack")
            own[name] = _entry(plug_in)
        else:
            require_choice("attack", name, [*BATTERIES, *ATTACKS, *registered("attack"), "FILE.py:FUNCTION"])
            built_in.update(BATTERIES.get(name, [name]))
    return {name: attack for name, attack in ATTACKS.items() if name in built_in} | dict(sorted(own.items()))


def require_free_name(name: object, others: Container[str], subject: str) -> None:
    is_valid = isinstance(name, str) and name.strip() and name.isprintable() and not {"/", ","} & set(name)
    require(is_valid, f"{subject} cannot be named {name!r}; a column's name is text without / or ,")
    is_taken = str(name).lower() in TAKEN_NAMES or str(name).endswith(SIDE_SUFFIXES) or name in others
    require(not is_taken, f"{subject} cannot be named {name!r}, since another column is; rename it")


def _entry(plug_in: PlugIn) -> Attack:
    subject = f"the attack {plug_in.name}"
    require(callable(plug_in.found), f"{subject} is a {type(plug_in.found).__name__}; it must be a function")
    require_settings(plug_in.found, plug_in.settings, subject)

    def attack(search: Search) -> Tensor:
        with running(subject), torch.enable_grad():
            returned = plug_in.found(replace(search, images=search.images.clone()), **plug_in.settings)
        found: Tensor = getattr(returned, "images", returned)
        require(isinstance(found, Tensor), f"{subject} returned a {type(found).__name__}; it must return images")
        require(
            found.shape == search.images.shape,
            f"{subject} returned a tensor of {list(found.shape)} for images of {list(search.images.shape)}",
        )
        return found.detach().to(search.images)

    return Attack(attack, "a plug-in", Cost(GUESSED_PASSES), plug_in.fingerprint[:12])
