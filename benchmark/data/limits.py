"""The largest inputs that are read. Anything past them is refused from its header."""

from oodarena.base.errors import require

IMAGES_PER_SET = 5_000_000
PIXELS_PER_FILE = 64_000_000
SIDE_OF_MODEL_INPUT = 2048
ARRAY_BYTES = 256 << 30
LIST_BYTES = 512 << 20
LINE_CHARACTERS = 4096
CLASS_MAP_BYTES = 16 << 20
FREELY_UNPACKED_BYTES = 512 << 20
COMPRESSION_RATIO = 50
"""Photographs pack by 1.2 and MNIST by 5, or by 25 as float64."""


def check_count(count: int, subject: object) -> None:
    require(count <= IMAGES_PER_SET, f"{subject} has more than the limit of {IMAGES_PER_SET:,} images")


def check_pixels(height: int, width: int, subject: object) -> None:
    require(
        0 < height * width <= PIXELS_PER_FILE,
        f"{subject} is {width}×{height}; an image must have from 1 to {PIXELS_PER_FILE:,} pixels",
    )


def check_unpacking(packed: int, unpacked: int, subject: object) -> None:
    require(
        unpacked <= max(FREELY_UNPACKED_BYTES, COMPRESSION_RATIO * packed),
        f"{subject} unpacks from {packed:,} to {unpacked:,} bytes, past the limit of {COMPRESSION_RATIO} times; "
        "if that is meant, save it uncompressed",
    )
