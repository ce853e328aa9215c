"""Attacks and batteries by name. Naming them imports no torch."""

from collections.abc import Iterable
from dataclasses import dataclass

from oodarena.base.errors import require, require_choice

MOST_TARGETS = 9
DEFAULT_BUDGET = 90
LEAST_BUDGET, MOST_BUDGET = 10, 100_000
LONG_RACE_FACTOR = 4
DRAWS = 8


@dataclass(frozen=True)
class Attack:
    function: str
    """MODULE:FUNCTION under `oodarena.attacks`, taking a `Search` and returning a `Worst`."""
    summary: str
    passes: int = 0
    per_target: int = 0
    budgets: int = 0

    def planned_passes(self, classes: int, budget: int) -> int:
        """The most that one image costs, in gradients or the time that they would take."""
        return self.passes + self.per_target * min(max(classes, 1), MOST_TARGETS) + self.budgets * budget


ATTACKS = {
    "race": Attack("race.schedule:race", "many short searches, of which the best go on", budgets=1),
    "pgd": Attack("paper:pgd_attack", "PGD, 20 steps, on log MSP", 20),
    "cw": Attack("paper:cw_attack", "PGD, 20 steps, on the logit margin", 20),
    "apgd": Attack("paper:apgd_attack", "Auto-PGD, 5 × 100 steps, on log MSP", 505),
    "acw": Attack("paper:acw_attack", "Auto-PGD, 5 × 100 steps, on the logit margin", 505),
    "apgd-t": Attack("paper:targeted_apgd", "Auto-PGD, 100 steps for each of 9 classes, on its log p", per_target=101),
    "acw-t": Attack("paper:targeted_acw", "Auto-PGD, 100 steps for each of 9 classes, on its margin", per_target=101),
    "square": Attack("square:square", "Square, 5,000 queries and no gradients", 2000),
}
ESCALATIONS = {
    "averaged": Attack("masking.escalation:averaged", "race on the mean of 8 random draws", budgets=DRAWS),
    "straight-through": Attack(
        "masking.escalation:straight_through", "race with cut gradients joined again", budgets=1
    ),
    "transfer": Attack("masking.escalation:transfer", "race on the classifier inside the detector", budgets=1),
    "race-long": Attack("masking.escalation:long_race", "race with 4 times the budget", budgets=LONG_RACE_FACTOR),
    "square": Attack("masking.escalation:short_square", "Square, 1,000 queries", 400),
}
"""What a run adds by itself when a trust check fires."""

PAPER = ("pgd", "cw", "apgd", "acw", "apgd-t", "acw-t")
BATTERIES = {"standard": ("race", *PAPER), "paper": PAPER, "fast": ("race",), "none": ()}


def parse_attacks(names: Iterable[str]) -> tuple[str, ...]:
    """The attacks in some names of attacks and batteries, in the order in which they run."""
    parts = [name.lower() for name in names]
    require(parts, "--attacks is empty; `none` gives the clean scores alone")
    for part in parts:
        require_choice("attack", part, [*BATTERIES, *ATTACKS])
    chosen = {attack for part in parts for attack in BATTERIES.get(part, (part,))}
    return tuple(name for name in ATTACKS if name in chosen)


def battery_name(attacks: Iterable[str]) -> str:
    return next((name for name, members in BATTERIES.items() if members == tuple(attacks)), ",".join(attacks))


def check_budget(budget: int) -> None:
    require(LEAST_BUDGET <= budget <= MOST_BUDGET, f"--budget must be from {LEAST_BUDGET} to {MOST_BUDGET:,}")
