"""The rounds of a race, and how they are fitted to a budget."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import count
from typing import NamedTuple


class Hope(NamedTuple):
    """How much further an arm is likely to lower the score after a round, as shares of three things."""

    gain: float
    """All that the image has gained so far."""
    progress: float
    """What the arm gained in this round."""
    spread: float
    """The interquartile range of the ID scores."""
    lead: float
    """The share of the leading arm's hope that the other arms must beat as well."""


@dataclass(frozen=True)
class Round:
    """Each pair goes from its first value to its second, in equal ratios."""

    steps: int
    step_size: tuple[float, float]
    """In radii, where the gradients agree."""
    reach: tuple[float, float]
    """With `guess` and `softness`, the width of `SoftBackward`."""
    guess: float
    decay: tuple[float, float]
    """Of the running sum of gradients."""
    hope: Hope | None = None
    """Without one, every arm goes on."""
    softness: tuple[float, float] = (0.002, 0.002)
    on_own_score: bool = True

    def at(self, step: int) -> list[float]:
        """The step size, the softness, the reach and the decay."""
        done, pairs = step / max(self.steps - 1, 1), (self.step_size, self.softness, self.reach, self.decay)
        return [first ** (1 - done) * last**done for first, last in pairs]


HEATS = (
    Round(1, (1.6, 1.6), (1.9, 1.9), 0.22, (0.1, 0.1), Hope(0.11, 0.2, 0.12, 1.2), on_own_score=False),
    Round(1, (1.5, 1.5), (1.9, 1.9), 0.25, (0.1, 0.1), Hope(0.085, 0.09, 0.08, 0.95), on_own_score=False),
    Round(1, (1.35, 1.35), (1.8, 1.8), 0.2, (0.13, 0.13), Hope(0.05, 0.13, 0.02, 0.7), on_own_score=False),
    Round(2, (1.2, 1.0), (1.8, 1.7), 0.2, (0.13, 0.18), Hope(0.02, 0.1, 0.01, 0.7), on_own_score=False),
    Round(5, (1.0, 0.5), (1.5, 0.6), 0.12, (0.28, 0.65), Hope(0.016, 0.12, 0.004, 2)),
    Round(14, (1.6, 0.17), (1.6, 0.5), 0.08, (0.35, 0.7), Hope(0.0024, 0.34, 0.0012, 0.3)),
)
FINAL = Round(32, (2, 0.12), (2.3, 0.5), 0.08, (0.35, 0.7), Hope(0.001, 0.4, 0.0005, 0.3))
"""Repeated, each time at twice the length."""
CRAWL = (
    Round(40, (1.6, 1.2), (0, 0), 0, (0.8, 0.8), softness=(0.6, 0.3)),
    Round(30, (1.2, 0.6), (0, 0), 0, (0.8, 0.8), Hope(0.02, 0.3, 0, 0), softness=(0.3, 0.05)),
)
"""For the careful arm, on a plateau."""
POLISH = Round(1, (0.2, 0.04), (2.4, 0.5), 0.02, (0.5, 0.5))


def fitted(first: Iterable[Round], steps: int) -> list[Round]:
    """The given rounds and then finals, which take one arm `steps` gradients in all."""
    rounds: list[Round] = []
    for plan in _then_finals(first):
        if steps <= 0:
            break
        # What is left over would be too short for a round of its own, so this one takes it in.
        rounds.append(replace(plan, steps=steps) if steps < 2 * plan.steps else plan)
        steps -= rounds[-1].steps
    return rounds


def _then_finals(first: Iterable[Round]) -> Iterator[Round]:
    yield from first
    yield from (replace(FINAL, steps=FINAL.steps << doublings) for doublings in count())
