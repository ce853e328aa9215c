"""Training images, kept on the device as bytes and augmented a batch at a time."""

from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from torch import Tensor
from torch.nn import functional as F

from oodarena.attacks.objective import Batcher
from oodarena.training.recipe import Recipe

CANDIDATES_PER_KEPT = 4


@dataclass(frozen=True)
class TrainingData:
    images: Tensor
    labels: Tensor
    outliers: Tensor
    fingerprints: dict[str, str] = field(default_factory=dict)


def augmented(images: Tensor, recipe: Recipe, generator: torch.Generator) -> Tensor:
    """A random crop and mirror of each byte image, as floats in [0, 1]."""
    count, channels, height, width = images.shape
    padding, device = recipe.crop_padding, images.device
    top, left = torch.randint(2 * padding + 1, (2, count, 1), generator=generator, device=device)
    rows, columns = top + torch.arange(height, device=device), left + torch.arange(width, device=device)
    if recipe.flip:
        mirrored = torch.rand(count, 1, generator=generator, device=device) < 0.5
        columns = torch.where(mirrored, columns.flip(1), columns)
    positions = (rows[:, :, None] * (width + 2 * padding) + columns[:, None, :]).view(count, 1, height * width)
    padded = F.pad(images, (padding,) * 4).flatten(2)
    return padded.gather(2, positions.expand(-1, channels, -1)).view_as(images) / 255


@torch.no_grad()
def mined(
    outliers: Tensor, wanted: int, quantile: float, reject_score: Callable[[Tensor], Tensor], generator: torch.Generator
) -> Tensor:
    """ATOM's mining: the indices of outliers that the network nearly accepts, the very hardest left out."""
    candidates = torch.randperm(len(outliers), generator=generator, device=outliers.device)
    candidates = candidates[: CANDIDATES_PER_KEPT * wanted]
    scores = Batcher(256).map(lambda rows: reject_score(outliers[candidates[rows]] / 255), len(candidates))
    first = int(quantile * len(candidates))
    return candidates[
        torch.cat(scores).argsort(stable=True)[first : first + max(len(candidates) // CANDIDATES_PER_KEPT, 1)]
    ]
