"""What the user's own functions return, made fit to attack."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.graph import saved_tensors_hooks

from oodarena.attacks.losses import Output
from oodarena.base.errors import InputError, require
from oodarena.detectors.detector import Forward
from oodarena.detectors.precision import precise_beside

OWN_SCORE = "own"


def as_scores(returned: Any, images: Tensor, subject: str) -> Tensor:
    try:
        if isinstance(returned, np.ndarray) and returned.dtype == np.float64:
            score = precise_beside(images, returned)
        else:
            score = torch.as_tensor(returned, device=images.device)
    except (TypeError, ValueError, RuntimeError):
        raise InputError(f"{subject} returned a {type(returned).__name__}, where scores are needed") from None
    require(
        score.numel() == len(images),
        f"{subject} returned a tensor of {list(score.shape)} for {len(images)} images; "
        "it must return one score for each. A classifier goes in --model",
    )
    return score.reshape(-1).to(torch.promote_types(score.dtype, torch.float32))


def despite_changes_in_place(forward: Forward, sample: Tensor) -> Forward:
    """Code like `features /= features.norm()` overwrites what its gradient needs, unless that is kept as a copy."""

    def keeping_copies(images: Tensor) -> Output:
        with saved_tensors_hooks(lambda saved: saved.detach().clone(), lambda copy: copy):
            return forward(images)

    probe = sample[:2].clone().requires_grad_()
    try:
        with torch.enable_grad():
            torch.autograd.grad(forward(probe).score.sum(), probe)
    except (RuntimeError, InputError) as error:
        # Any other failure is for the preflight, which then does without gradients.
        return keeping_copies if "inplace operation" in str(error) else forward
    return forward
