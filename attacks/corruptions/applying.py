"""From an image, its seed and an origin to the corrupted image."""

from collections.abc import Sequence
from pkgutil import resolve_name

from torch import Tensor

from oodarena.attacks.corruptions import CORRUPTIONS, ORIGINS
from oodarena.attacks.corruptions.chance import Chance
from oodarena.attacks.grid import rounded


def corrupted(images: Tensor, seeds: Sequence[int], origin: int) -> Tensor:
    """Rounded to 8 bits. The origin 0 leaves the images as they are."""
    if not origin:
        return images
    name, severity = ORIGINS[origin]
    function, severities = CORRUPTIONS[name]
    chance = Chance([(seed + origin) % 2**63 for seed in seeds], images.device)
    changed = resolve_name(f"{__package__}.{function}")(images, chance, *severities[severity - 1])
    return rounded(changed.clamp(0, 1)).contiguous()


def each_corrupted(images: Tensor, seeds: Sequence[int], origins: Tensor) -> Tensor:
    """With an origin for each image."""
    result = images.clone()
    for origin in origins.unique().tolist():
        rows = (origins == origin).nonzero()[:, 0].tolist()
        result[rows] = corrupted(images[rows], [seeds[row] for row in rows], origin)
    return result
