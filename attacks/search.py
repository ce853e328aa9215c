"""What every attack is given."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pkgutil import resolve_name

from torch import Tensor

from oodarena.attacks.entry import Attack
from oodarena.attacks.losses import Output
from oodarena.attacks.objective import Objective, Worst
from oodarena.attacks.race import DEFAULT_BUDGET
from oodarena.attacks.threats import Threat


@dataclass(frozen=True)
class Search:
    objective: Objective
    threat: Threat
    images: Tensor
    seeds: list[int]
    """One for each image, so that no search depends on its batch mates."""
    common_seed: int = 0
    budget: int = DEFAULT_BUDGET
    enough: float = -math.inf
    """A score below which no figure can change any more."""
    spread: float = 0
    """The interquartile range of the ID scores, against which progress is judged."""
    id_scores: Tensor | None = None
    """The clean ID images' scores in rising order, as this search sees scores. Passing one moves a figure."""
    floor: Tensor | None = None
    """For each image, a score that is proven not to be undercut anywhere in its ball."""
    labels: Tensor | None = None
    """For attacks that need them."""
    keys: Sequence[int] = ()
    """The hashes of the images."""
    start: Tensor | None = None
    """Promising points from an earlier search, such as one at a smaller radius."""
    score_is_probability: bool = True
    """Whether the score is MSP or the reject mass, which the paper's losses were made for."""
    score_is_msp: bool = False
    """Whether it is log((1 - MSP) / MSP), so that lowering it also moves MMSP."""
    is_on_id: bool = False
    """Whether the images are ID images, and the score is negated."""
    guide: Callable[[Tensor], Output] | None = None
    """For a detector that returns no logits: the same score, with the logits of the classifier inside it."""
    surrogate: Callable[[Tensor], Output] | None = None
    """That inner classifier alone, scored by MSP."""
    noise_draws: int = 1
    """How many draws escalations average over."""

    def score(self, images: Tensor) -> Tensor:
        """The score to lower, with its gradient."""
        images = images.view_as(images)
        if images.requires_grad:
            images.register_hook(lambda gradient: self.objective.meter.count(len(gradient)))
        return self.objective.detector(images).score

    def run(self, attack: Attack) -> Worst:
        function = attack.function
        found = (resolve_name(f"oodarena.attacks.{function}") if isinstance(function, str) else function)(self)
        return found if isinstance(found, Worst) else Worst.before_search(found)
