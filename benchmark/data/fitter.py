"""Brings each image of one set to the canonical form, and refuses what would silently come out blank."""

from dataclasses import dataclass, field

import numpy as np

from oodarena.base.arrays import Array
from oodarena.base.errors import InputError, require
from oodarena.data.pixels import Shape, as_bytes_if_exact, in_unit_range
from oodarena.data.resizing import Resizing

LUMA = (0.299, 0.587, 0.114)
TWELVE_BITS = 4095


@dataclass
class Fitter:
    shape: Shape
    resizing: Resizing = field(default_factory=Resizing)
    has_resized: bool = False
    _dark_in_16_bits: object = None
    _uses_16_bits: bool = False

    def __call__(self, image: Array, subject: object) -> Array:
        """`image` is CHW as it was stored, with any alpha channel last."""
        image = _without_alpha(image, subject)
        if image.dtype.kind == "u" and image.itemsize == 2 and not self._uses_16_bits:
            if image.max() > TWELVE_BITS:
                self._uses_16_bits = True
            else:
                self._dark_in_16_bits = self._dark_in_16_bits or subject
        if self.resizing.sides or image.shape[1:] != self.shape[1:]:
            self.has_resized = True
        image = self.resizing(as_bytes_if_exact(in_unit_range(image, subject)), self.shape)
        if len(image) > self.shape.channels:
            grey = np.tensordot(LUMA, image, 1)[None]
            image = (np.rint(grey) if image.dtype == np.uint8 else grey.clip(0, 1)).astype(image.dtype)
        return image if len(image) == self.shape.channels else np.broadcast_to(image, self.shape)

    def finish(self) -> None:
        """One dark image proves nothing, so this is judged on the whole set."""
        if self._dark_in_16_bits and not self._uses_16_bits:
            raise InputError(
                f"{self._dark_in_16_bits} is stored in 16 or 32 bits, where white is 65535, but no value in such "
                f"images of this set is above {TWELVE_BITS}, so they would be nearly black. Store values from 0 to 255 "
                "in 8 bits (uint8), and scale any other range to floats in [0, 1]"
            )


def _without_alpha(image: Array, subject: object) -> Array:
    """Transparency is dropped, as torchvision's loader drops it."""
    if len(image) in (1, 3):
        return image
    colour, alpha = image[:-1], image[-1]
    require(
        (alpha == alpha.flat[0]).all() or (colour != colour[:, :1, :1]).any(),
        f"{subject} has a picture that is all in its alpha channel, and would be blank without transparency; "
        "save it on the background that the model should see",
    )
    return colour
