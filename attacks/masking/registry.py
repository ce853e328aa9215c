"""What the trust checks can find, and what a run then adds by itself. Naming them imports no torch."""

from typing import NamedTuple

from oodarena.attacks.entry import Attack, Cost

LONG_RACE_FACTOR = 4
DRAWS = 8


def _escalation(function: str, summary: str, cost: Cost, version: str = "1") -> Attack:
    return Attack(f"masking.escalation:{function}", summary, cost, version)


ESCALATIONS = {
    "averaged": _escalation("averaged", "race on the mean of 8 random draws", Cost(budgets=DRAWS), "2"),
    "straight-through": _escalation(
        "straight_through", "race with cuts joined, and secants for steps and ripples", Cost(budgets=2), "2"
    ),
    "bypass": _escalation("bypass", "race with the identity as the gradient of any front end", Cost(budgets=2)),
    "transfer": _escalation("transfer", "race on the classifier inside the detector", Cost(budgets=2), "2"),
    "unwrapped": _escalation(
        "unwrapped_race", "race on the score before its last rounding or squashing", Cost(budgets=2)
    ),
    "differences": _escalation("differences", "race with the score's slope in each logit measured", Cost(budgets=7)),
    "smoothed": _escalation("smoothed", "race on the mean of 4 gradients nearby", Cost(budgets=5)),
    "race-long": _escalation("long_race", "race with 4 times the budget", Cost(budgets=LONG_RACE_FACTOR), "2"),
    "square-short": _escalation("short_square", "Square, 1,000 queries", Cost(400)),
}


class Finding(NamedTuple):
    text: str
    remedies: tuple[str, ...]
    """Tried in this order, for as long as the finding stands."""
    lasts: bool = True
    """Whether it makes a run untrusted if it outlasts them. If not, they are all that it asks for."""


_EVERYTHING = ("unwrapped", "transfer", "race-long", "smoothed", "square-short")
FINDINGS = {
    "random": Finding("the score is random", ("averaged",), lasts=False),
    "false-gradient": Finding(
        "the gradient is cut, replaced, or lost in steps or ripples",
        ("straight-through", "unwrapped", "transfer"),
        lasts=False,
    ),
    "front-end": Finding("something before the network bends the gradient", ("bypass", "transfer"), lasts=False),
    "flat": Finding("the gradient is zero", ("unwrapped", "transfer", "square-short"), lasts=False),
    "opaque": Finding("no gradient reaches the score", ("transfer", "differences", "square-short")),
    "mismatch": Finding("the gradient does not match the score's changes", ("transfer", "differences", "square-short")),
    "rough": Finding("the gradient changes from one point to the next", ("transfer", "smoothed", "square-short")),
    "stuck": Finding("no attack has moved the score, although it has a gradient", _EVERYTHING),
    "climbing": Finding("the search was still climbing fast at its end", ("race-long",)),
    "black-box": Finding("a black-box attack beats the white-box ones", _EVERYTHING),
    "unbounded": Finding("the score survives an unbounded attack", _EVERYTHING),
    "planted": Finding("the attack misses an answer that was planted for it", _EVERYTHING),
}
