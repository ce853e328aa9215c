"""What attacks maximise. Logits have the K real classes first, then any reject classes."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

TOP_CLASS = -1
"""As a target: whichever real class leads at the current iterate."""
OWN_SCORE = -2
"""As a target of `log_odds`: no class, but the detector's own score."""


class Output(NamedTuple):
    """A detector's answer. A higher score means more likely OOD."""

    score: Tensor
    logits: Tensor | None = None
    classes: int = 0


Loss = Callable[[Output, Tensor], Tensor]


def open_targets(images: Tensor) -> Tensor:
    return torch.full((len(images),), TOP_CLASS, device=images.device)


def split_logits(logits: Tensor, classes: int, targets: Tensor) -> tuple[Tensor, Tensor]:
    """Each image's target logit, and the logits with that one masked out."""
    chosen = torch.where(targets >= 0, targets, logits[:, :classes].argmax(1))[:, None]
    return logits.gather(1, chosen)[:, 0], logits.scatter(1, chosen, torch.finfo(logits.dtype).min)


def own_score(output: Output, targets: Tensor) -> Tensor:
    return -output.score


def log_probability(output: Output, targets: Tensor) -> Tensor:
    """log p_t, the paper's eq. 10."""
    if output.logits is None or output.logits.shape[1] == 1:
        return -output.score
    # By way of the log-odds, since z_t - logsumexp(z) rounds to 0 as soon as p_t is within 1e-7 of 1.
    return torch.nn.functional.logsigmoid(log_odds(output, targets))


def margin(output: Output, targets: Tensor) -> Tensor:
    """z_t minus the largest other logit, reject classes included: the paper's eq. 11."""
    if output.logits is None or output.logits.shape[1] == 1:
        return -output.score
    target, others = split_logits(output.logits, output.classes, targets)
    return target - others.amax(1)


def log_odds(output: Output, targets: Tensor) -> Tensor:
    """log(p_t / (1 - p_t)), which never saturates."""
    if output.logits is None or output.logits.shape[1] == 1:
        return -output.score
    target, others = split_logits(output.logits, output.classes, targets)
    return torch.where(targets == OWN_SCORE, -output.score, target - others.logsumexp(1))
