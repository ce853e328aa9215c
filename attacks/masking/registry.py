"""What a run adds by itself when a trust check fires. Naming it imports no torch."""

from oodarena.attacks.entry import Attack, Cost

LONG_RACE_FACTOR = 4
DRAWS = 8


def _escalation(function: str, summary: str, cost: Cost) -> Attack:
    return Attack(f"masking.escalation:{function}", summary, cost)


ESCALATIONS = {
    "averaged": _escalation("averaged", "race on the mean of 8 random draws", Cost(budgets=DRAWS)),
    "straight-through": _escalation("straight_through", "race with cut gradients joined again", Cost(budgets=1)),
    "transfer": _escalation("transfer", "race on the classifier inside the detector", Cost(budgets=1)),
    "race-long": _escalation("long_race", "race with 4 times the budget", Cost(budgets=LONG_RACE_FACTOR)),
    "square-short": _escalation("short_square", "Square, 1,000 queries", Cost(400)),
}
