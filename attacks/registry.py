"""Threats, attacks and batteries by name. Naming them imports no torch."""

from collections.abc import Iterable
from typing import NamedTuple

from oodarena.attacks import race
from oodarena.attacks.entry import Attack, Cost


class Norm(NamedTuple):
    threat: str
    """MODULE:CLASS under `oodarena.attacks`."""
    on_grid: str
    """The same for 8-bit images."""
    symbol: str
    largest: float = float("inf")
    """A larger radius is a slip."""


NORMS = {"linf": Norm("threats:Linf", "grid:LinfOnGrid", "L∞", 1), "l2": Norm("threats:L2", "grid:L2OnGrid", "L2")}


class ThreatEntry(NamedTuple):
    scenario: str
    """MODULE:CLASS under `oodarena.attacks`."""
    summary: str
    has_radius: bool = True
    """Without one there is no search, only a list of images to try."""


BALL, CORRUPTION, MSP_SEARCH = "ball", "corruption", "race-msp"
THREATS = {
    BALL: ThreatEntry("scenario:Scenario", "any image within the radius"),
    CORRUPTION: ThreatEntry("corruptions.scenarios:Corrupted", "the worst of 19 corruptions at 5 severities", False),
    "compositional": ThreatEntry("corruptions.scenarios:Compositional", "any image within the radius of a corruption"),
}


def _paper(function: str, summary: str, cost: Cost) -> Attack:
    return Attack(f"paper:{function}", summary, cost, compiles=True)


ATTACKS = {
    "race": race.ENTRY,
    "pgd": _paper("pgd_attack", "PGD, 20 steps, on log MSP", Cost(20)),
    "cw": _paper("cw_attack", "PGD, 20 steps, on the logit margin", Cost(20)),
    "apgd": _paper("apgd_attack", "Auto-PGD, 5 × 100 steps, on log MSP", Cost(505)),
    "acw": _paper("acw_attack", "Auto-PGD, 5 × 100 steps, on the logit margin", Cost(505)),
    "apgd-t": _paper("targeted_apgd", "Auto-PGD, 100 steps for each of 9 classes, on its log p", Cost(per_target=101)),
    "acw-t": _paper("targeted_acw", "Auto-PGD, 100 steps for each of 9 classes, on its margin", Cost(per_target=101)),
    "square": Attack("square:square", "Square, 5,000 queries and no gradients", Cost(2000), needs="scores"),
}
COMPANIONS = {
    MSP_SEARCH: race.MSP_ENTRY,
    "autoattack": Attack(
        "autoattack:misclassified", "AutoAttack on the label", Cost(2000), needs="labels", gives="accuracy"
    ),
}
"""Attacks on something other than the score, which a run adds where it reports that."""

PAPER = ("pgd", "cw", "apgd", "acw", "apgd-t", "acw-t")
BATTERIES = {"standard": ("race", *PAPER), "paper": PAPER, "fast": ("race",), "none": ()}


def battery_name(attacks: Iterable[str]) -> str:
    return next((name for name, members in BATTERIES.items() if members == tuple(attacks)), ",".join(attacks))
