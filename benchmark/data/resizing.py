"""From an image of any size to the model's input: resize, then crop the centre."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

from oodarena.base.arrays import Array
from oodarena.base.errors import require, require_choice
from oodarena.data import limits
from oodarena.data.pixels import Shape, parse_sides

PILLOW_FILTERS = {method.name.lower(): method for method in Image.Resampling}
TORCH_FILTERS = ("torch-bilinear", "torch-bicubic")
"""As torchvision resizes tensors. Unlike Pillow's, their bytes depend on the processor."""
LONGEST_ASPECT = 8


@dataclass(frozen=True)
class Resizing:
    sides: tuple[int, ...] = ()
    """The shorter side, or the height and the width. With neither, the image just covers the crop."""
    interpolation: str = "bilinear"
    crop_rounds_down: bool = False
    """Where a margin is odd, transformers rounds its half down, and torchvision to the even number."""

    def __post_init__(self) -> None:
        require_choice("interpolation", self.interpolation, [*sorted(PILLOW_FILTERS), *TORCH_FILTERS])
        most = 2 * limits.SIDE_OF_MODEL_INPUT
        require(
            len(self.sides) <= 2 and all(0 < side <= most for side in self.sides),
            f"--resize takes SIDE or HEIGHTxWIDTH, from 1 to {most} pixels",
        )

    @classmethod
    def parse(cls, resize: object, interpolation: object, crop_rounds_down: bool = False) -> "Resizing":
        sides = () if resize is None else parse_sides(resize)
        return cls(sides, str(interpolation or cls.interpolation).lower(), crop_rounds_down)

    @property
    def is_by_torch(self) -> bool:
        return self.interpolation in TORCH_FILTERS

    def describe(self, shape: Shape) -> str:
        crop = f"{shape.height}×{shape.width}"
        if self.sides == shape[1:]:
            return f"resized to {crop} ({self.interpolation})"
        first = ("resized where needed", "shorter side to {}", "resized to {}×{}")[len(self.sides)]
        return f"{first.format(*self.sides)} ({self.interpolation}), centre crop of {crop}"

    def require_covers(self, shape: Shape) -> None:
        height, width = (self.sides * 2)[:2] or shape[1:]
        require(
            height >= shape.height and width >= shape.width,
            f"--resize {'x'.join(map(str, self.sides))} is smaller than the crop of {shape.height}×{shape.width}; "
            "raise it, or lower --size",
        )

    def __call__(self, image: Array, shape: Shape) -> Array:
        if not self.sides and image.shape[1:] == shape[1:]:
            return image
        if len(self.sides) == 2:
            return self._cropped(self._scaled(image, *self.sides), *shape[1:])
        tall, wide = self.sides * 2 or shape[1:]
        _, height, width = image.shape
        # Cropping a sliver first keeps its enlarged copy small.
        height, width = (
            min(height, LONGEST_ASPECT * width * tall // wide + 1),
            min(width, LONGEST_ASPECT * height * wide // tall + 1),
        )
        is_wide = height * wide <= width * tall
        size = (tall, width * tall // height) if is_wide else (height * wide // width, wide)
        return self._cropped(self._scaled(self._cropped(image, height, width), *size), *shape[1:])

    def _cropped(self, image: Array, height: int, width: int) -> Array:
        half = int if self.crop_rounds_down else round
        top, left = half((image.shape[1] - height) / 2), half((image.shape[2] - width) / 2)
        return image[:, top : top + height, left : left + width]

    def _scaled(self, image: Array, height: int, width: int) -> Array:
        if image.shape[1:] == (height, width):
            return image
        if self.is_by_torch:
            scaled = _by_torch(image, height, width, self.interpolation.removeprefix("torch-"))
        else:
            scaled = _by_pillow(image, height, width, PILLOW_FILTERS[self.interpolation])
        return scaled if scaled.dtype == np.uint8 else scaled.clip(0, 1)


def _by_pillow(image: Array, height: int, width: int, method: Image.Resampling) -> Array:
    def scaled(pixels: Array) -> Array:
        return np.asarray(Image.fromarray(pixels).resize((width, height), method))

    if image.dtype == np.uint8 and len(image) == 3:
        return scaled(image.transpose(1, 2, 0)).transpose(2, 0, 1)
    return np.stack([scaled(channel) for channel in image])


def _by_torch(image: Array, height: int, width: int, method: str) -> Array:
    import torch
    from torchvision.transforms.v2 import InterpolationMode, functional

    scaled: Array = functional.resize(torch.tensor(image), [height, width], InterpolationMode(method)).numpy()
    return scaled
