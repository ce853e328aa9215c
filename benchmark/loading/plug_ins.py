"""Any function from images to scores, as a detector."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from oodarena.attacks.losses import Output
from oodarena.attacks.masking.straight_through import joined
from oodarena.base.errors import InputError, require
from oodarena.detectors.classifier import as_logits
from oodarena.detectors.detector import Forward
from oodarena.loading.user_code import running


def is_from_pytorch_ood(function: object) -> bool:
    return any(base.__module__.startswith("pytorch_ood.") for base in type(function).__mro__)


def plug_in_forward(
    function: Callable[[Tensor], Any], prepare: Callable[[Tensor], Tensor], classes: int | None
) -> Forward:
    """`function` returns one score for each image, or a pair of those and logits."""

    def forward(images: Tensor) -> Output:
        with running("the detector"):
            returned = function(prepare(images))
        is_pair = isinstance(returned, tuple) and len(returned) == 2
        score = _as_scores(returned[0] if is_pair else returned, images)
        if not is_pair:
            return Output(score)
        logits = as_logits(returned[1], len(images))
        return Output(score, logits, min(classes or logits.shape[1], logits.shape[1]))

    # Most of pytorch-ood's detectors detach their scores or run under no_grad.
    return joined(forward) if is_from_pytorch_ood(function) else forward


def _as_scores(returned: Any, images: Tensor) -> Tensor:
    try:
        score = torch.as_tensor(returned, device=images.device)
    except (TypeError, ValueError, RuntimeError):
        raise InputError(f"the detector returned a {type(returned).__name__}, where scores are needed") from None
    require(
        score.numel() == len(images),
        f"the detector returned a tensor of {list(score.shape)} for {len(images)} images; "
        "it must return one score for each. A classifier goes in --model",
    )
    return score.reshape(-1).to(torch.promote_types(score.dtype, torch.float32))
