"""race: many short searches for each image, of which the best go on. This file imports no torch."""

from dataclasses import replace

from oodarena.attacks.entry import Attack, Cost

DEFAULT_BUDGET = 500
LEAST_BUDGET, MOST_BUDGET = 10, 100_000

USUAL_COST = Cost(45, budgets=0.05)
"""Most images stop far below the budget, and a larger one makes race more patient."""

ENTRY = Attack("race.schedule:race", "many short searches, of which the best go on", USUAL_COST, "3", thorough=True)
MSP_ENTRY = replace(
    ENTRY, summary="race for the highest MSP, under a score that is not MSP", cost=Cost(25, budgets=0.01), gives="msp"
)
