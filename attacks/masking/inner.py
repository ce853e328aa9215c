"""The last linear layer inside a detector, be that a module or a function that calls one."""

from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_forward_hook

from oodarena.attacks.losses import Output
from oodarena.attacks.masking.likeness import joined_to
from oodarena.attacks.masking.secants import WIDTH
from oodarena.attacks.masking.straight_through import Forward, WithoutGradient, joined

MOST_NUDGED = 12


def with_features(detector: Forward, images: Tensor) -> tuple[Output, Tensor | None]:
    """The detector's answer, and what its last linear layer read. Without one: what its last module gave, or logits."""
    read: list[Tensor] = []
    given: list[Tensor] = []

    def note(module: nn.Module, inputs: tuple[object, ...], output: object) -> None:
        tensor, seen = (inputs[0], read) if isinstance(module, nn.Linear) and inputs else (output, given)
        if isinstance(tensor, Tensor) and tensor.ndim > 1 and len(tensor) == len(images) < tensor.numel():
            seen[:] = [tensor]

    with register_module_forward_hook(note):
        answer = detector(images)
    features = next(iter(read + given), answer.logits)
    return answer, None if features is None else features.flatten(1).float()


def with_head(detector: Forward, images: Tensor, nudge: Tensor | None = None) -> Output:
    """The detector's score, with the output of its last linear layer as logits. `nudge` is added to that output."""
    outputs: list[Tensor] = []

    def note(module: nn.Module, inputs: object, output: Tensor) -> Tensor | None:
        if not (isinstance(module, nn.Linear) and output.ndim == 2 and len(output) == len(images)):
            return None
        outputs.append(output)
        return output + nudge if nudge is not None and nudge.shape == output.shape else None

    with register_module_forward_hook(note):  # type: ignore[arg-type]
        score = detector(images).score
    return Output(score, outputs[-1].float(), outputs[-1].shape[1]) if outputs else Output(score)


def by_differences(detector: Forward, bypass: bool = False) -> Forward:
    """The score's slope in each of the largest logits is measured by nudging it, whatever code lies between."""
    plain = WithoutGradient(detector)
    inner = joined(partial(with_head, plain), bypass)

    def forward(images: Tensor) -> Output:
        if not images.requires_grad:
            return plain(images)
        score, logits, _ = inner(images)
        if logits is None:
            return plain(images)
        values = logits.detach()
        width, slopes = WIDTH * values.square().mean(1, keepdim=True).sqrt().clamp_min(1e-6), torch.zeros_like(values)
        for column in values.topk(min(MOST_NUDGED, values.shape[1])).indices.split(1, dim=1):
            nudged = with_head(plain, images, torch.zeros_like(values).scatter_(1, column, width)).score
            slopes.scatter_(1, column, ((nudged - score.detach())[:, None] / width).float())
        return Output(joined_to((slopes * logits).sum(1), score, torch.ones_like(score)))

    return forward
