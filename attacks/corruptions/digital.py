"""Changes of colour, of coding and of geometry."""

import io
from collections.abc import Callable

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from oodarena.attacks.corruptions.blur import smoothed
from oodarena.attacks.corruptions.chance import Chance

ANCHORS = ((2 / 3, 2 / 3, 1), (2 / 3, -2 / 3, 1), (-2 / 3, -2 / 3, 1))
"""Three points, a third of the side from the centre, whose moves fix an affine map."""


def contrast(images: Tensor, chance: Chance, factor: float) -> Tensor:
    means = images.mean((2, 3), keepdim=True)
    return (images - means) * factor + means


def brightness(images: Tensor, chance: Chance, offset: float) -> Tensor:
    """Raises V in HSV."""
    value = images.amax(1, keepdim=True)
    return torch.where(value > 0, images / value, 1) * (value + offset).clamp(max=1)


def saturate(images: Tensor, chance: Chance, factor: float, offset: float) -> Tensor:
    """Changes S in HSV, where grey has the hue of red. An image of one channel has no saturation."""
    value = images.amax(1, keepdim=True)
    chroma = value - images.amin(1, keepdim=True)
    red = (torch.arange(images.shape[1], device=images.device) > 0).to(images).view(-1, 1, 1)
    hue = torch.where(chroma > 0, (value - images) / chroma, red)
    return value - hue * torch.minimum(factor * chroma + offset * value, value)


def _through_pillow(images: Tensor, change: Callable[[Image.Image], Image.Image]) -> Tensor:
    levels = (255 * images).round().byte().permute(0, 2, 3, 1).squeeze(3).cpu().numpy()
    changed = torch.from_numpy(
        np.stack([np.atleast_3d(np.asarray(change(Image.fromarray(image)))) for image in levels])
    )
    return changed.to(images.device).permute(0, 3, 1, 2) / 255


def jpeg(images: Tensor, chance: Chance, quality: float) -> Tensor:
    def coded(image: Image.Image) -> Image.Image:
        image.save(buffer := io.BytesIO(), "jpeg", quality=int(quality))
        return Image.open(buffer)

    return _through_pillow(images, coded)


def pixelate(images: Tensor, chance: Chance, factor: float) -> Tensor:
    def coarse(image: Image.Image) -> Image.Image:
        width, height = (max(int(factor * side), 1) for side in image.size)
        return image.resize((width, height), Image.Resampling.BOX).resize(image.size, Image.Resampling.BOX)

    return _through_pillow(images, coarse)


def elastic(images: Tensor, chance: Chance, size: float, sigma: float, shift: float) -> Tensor:
    """All three are shares of the side, which in a sampling grid has the length 2."""
    moves = 2 * shift * chance.uniform((2, 3), -1, 1) @ torch.tensor(ANCHORS).T.inverse().to(images)
    grid = F.affine_grid(torch.eye(2, 3).to(images) + moves, list(images.shape), align_corners=False)
    field = smoothed(chance.uniform((2, *images.shape[2:]), -1, 1), sigma * min(images.shape[2:]))
    grid = grid + 2 * size * field.permute(0, 2, 3, 1)
    return F.grid_sample(images, grid, padding_mode="reflection", align_corners=False)
