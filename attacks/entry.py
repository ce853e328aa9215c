"""What a registry says of an attack. Reading it needs no torch."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

MOST_TARGETS = 9


@dataclass(frozen=True)
class Cost:
    """The most that one image costs, in gradients or the time that they would take."""

    passes: int = 0
    per_target: int = 0
    budgets: float = 0

    def planned(self, classes: int, budget: int) -> int:
        return self.passes + self.per_target * min(max(classes, 1), MOST_TARGETS) + round(self.budgets * budget)


@dataclass(frozen=True)
class Attack:
    function: str | Callable[..., Any]
    """From a `Search` to images or a `Worst`. As text, MODULE:FUNCTION under `oodarena.attacks`."""
    summary: str
    cost: Cost
    version: str = "1"
    """Raised whenever the attack's results change. Runs are reused and ranked together only under one version."""
    needs: Literal["scores", "gradients", "labels"] = "gradients"
    gives: Literal["score", "msp", "accuracy"] = "score"
    """What it makes worse: the detector's score, the classifier's MSP, or its accuracy."""
    thorough: bool = False
    """Whether it is strong enough for a verdict on trust and for the ID side, and looks after its own precision."""
    compiles: bool = False
    """Whether it gains from `torch.compile`."""
