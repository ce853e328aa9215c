"""A time limit, and the sample sizes that grow to fill it."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass

from oodarena.base.errors import InputError

FIRST_SAMPLE, MOST_GROWTH = 2, 4
AIM = 0.95
"""The share of the time left that a round is planned to fill."""
GRACE = 0.08
"""The share of the limit by which a round may overrun before it is given up."""


class OutOfTime(InputError):
    def __init__(
        self, message: str = "--time-limit is too short to score the ID images and attack a first sample"
    ) -> None:
        super().__init__(message)


@dataclass(frozen=True)
class Clock:
    began: float = 0
    limit: float = math.inf

    @property
    def left(self) -> float:
        return self.began + self.limit - time.monotonic()

    def check(self) -> None:
        if self.left < -GRACE * self.limit:
            raise OutOfTime

    def share(self, parts: int) -> "Clock":
        """For the first of some jobs that are still to do."""
        return self if parts == 1 else Clock(time.monotonic(), self.left / parts)

    def sample_sizes(self, done: int, most: int) -> Iterator[int]:
        """Each size is planned from the time that the caller took over the one before."""
        n = min(max(done, FIRST_SAMPLE), most) if math.isfinite(self.limit) else most
        added = n - done
        while True:
            began = time.monotonic()
            yield n
            if n == most or self.left <= 0:
                return
            fitting = int(AIM * self.left * added / max(time.monotonic() - began, 1e-9)) if added else FIRST_SAMPLE
            if not (added := min(fitting, MOST_GROWTH * max(added, FIRST_SAMPLE), most - n)):
                return
            n += added
