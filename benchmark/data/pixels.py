"""One canonical form for an image, however it was stored: CHW, and bytes wherever that loses nothing."""

from typing import NamedTuple

import numpy as np

from oodarena.base.arrays import Array
from oodarena.base.errors import InputError, require
from oodarena.data import limits

ROUNDING_SLACK = 1e-5


class Shape(NamedTuple):
    channels: int
    height: int
    width: int

    def __str__(self) -> str:
        return "×".join(map(str, self))

    @classmethod
    def of(cls, stored: tuple[int, ...]) -> "Shape":
        """Of a CHW image, without its alpha channel."""
        return cls(1 if stored[0] < 3 else 3, *stored[1:])

    def checked(self) -> "Shape":
        side = limits.SIDE_OF_MODEL_INPUT
        require(
            min(self) > 0 and max(self) <= side and self.channels in (1, 3),
            f"images of {self} are past the limit: 1 or 3 channels and 1 to {side} pixels a side; choose a --size",
        )
        return self


def parse_sides(size: object) -> tuple[int, ...]:
    try:
        parts = size if isinstance(size, tuple | list) else str(size).lower().replace("×", "x").split("x")
        sides = tuple(int(part) for part in parts)
    except (ValueError, TypeError):
        sides = ()
    require(1 <= len(sides) <= 3, f"the size {size!r} is not SIDE, HEIGHTxWIDTH or CHANNELSxHEIGHTxWIDTH")
    return sides


def parse_size(size: object) -> tuple[int, ...]:
    """Read `224`, `32x48` or `3x32x32` as a height and a width, with the channels before them if given."""
    sides = parse_sides(size)
    return sides * 2 if len(sides) == 1 else sides


def channels_first(batch: Array, subject: object) -> Array:
    """NCHW, where a fourth channel is alpha."""
    require(batch.ndim in (3, 4), f"{subject} has {batch.ndim} dimensions; images are NHW, NHWC or NCHW")
    if batch.ndim == 3:
        return batch[:, None]
    first, last = batch.shape[1], batch.shape[3]
    if first in (1, 3):
        return batch
    require(
        last in (1, 3, 4) or first == 4, f"{subject} has images of {batch.shape[1:]}, with no axis of 1 or 3 channels"
    )
    return batch.transpose(0, 3, 1, 2) if last in (1, 3, 4) else batch


def in_unit_range(pixels: Array, subject: object) -> Array:
    """Bytes as they are, and anything else as float32 in [0, 1]."""
    if pixels.dtype == np.uint8:
        return pixels
    require(pixels.dtype.kind in "iuf", f"{subject} holds {pixels.dtype}; images are uint8, or floats in [0, 1]")
    if pixels.dtype.kind == "u" and pixels.itemsize == 2:
        return pixels.astype(np.float32) / 65535
    low, high = pixels.min(), pixels.max()
    require(np.isfinite(low) and np.isfinite(high), f"{subject} has NaN or infinite pixels")
    if pixels.dtype.kind != "f":
        require(low >= 0 and high <= 255, f"{subject} has whole numbers from {low} to {high}; pixels go from 0 to 255")
        return pixels.astype(np.uint8)
    if low < -ROUNDING_SLACK or high > 1 + ROUNDING_SLACK:
        cause = (
            "they look already normalised. Give the images in [0, 1], and the mean and std by --normalize"
            if low < -ROUNDING_SLACK
            else "divide them by 255, or store them as uint8"
        )
        raise InputError(f"{subject} has values from {low:.3g} to {high:.3g}, outside [0, 1]: {cause}")
    return pixels.astype(np.float32).clip(0, 1)


def as_bytes_if_exact(image: Array) -> Array:
    if image.dtype == np.uint8:
        return image
    levels = np.rint(image * 255)
    return levels.astype(np.uint8) if np.abs(image * 255 - levels).max() < 1e-3 else image
