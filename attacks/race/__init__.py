"""race: many short searches for each image, of which the best go on. This file imports no torch."""

from dataclasses import replace

from oodarena.attacks.entry import Attack, Cost

DEFAULT_BUDGET = 90
LEAST_BUDGET, MOST_BUDGET = 10, 100_000

ENTRY = Attack(
    "race.schedule:race", "many short searches, of which the best go on", Cost(budgets=1), version="2", thorough=True
)
MSP_ENTRY = replace(ENTRY, summary="race for the highest MSP, under a score that is not MSP", gives="msp")
