"""Decoding image files."""

import os
import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from oodarena.base.arrays import Array
from oodarena.base.errors import InputError, require
from oodarena.data import limits
from oodarena.data.fitter import Fitter
from oodarena.data.pixels import Shape

FORMATS = (
    *("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "AVIF", "JPEG2000"),
    *("DIB", "ICO", "PCX", "PSD", "QOI", "SGI", "SUN", "DDS", "XBM", "XPM", "TGA"),
)
"""Not all that Pillow knows: it reads EPS, for one, by running Ghostscript."""
OTHER_IMAGE_SUFFIXES = {
    *(".avif", ".heic", ".heif", ".hif", ".jxl", ".jxr", ".svg", ".eps", ".exr", ".hdr", ".pam", ".dcm", ".fits"),
    *(".dng", ".cr2", ".cr3", ".nef", ".arw", ".orf", ".raf", ".rw2", ".icns", ".wmf", ".emf"),
}
"""These count as images, so that one which cannot be read is named and not passed over."""
TEXT_SUFFIXES = {".txt", ".json", ".xml", ".csv", ".md"}
GREY_MODES = ("1", "L", "LA", "I", "F")
QUARTER_TURNS = (5, 6, 7, 8)
DECODERS = min(os.cpu_count() or 1, 8)
THREADED_FROM_BYTES = 16 << 10


@cache
def _formats() -> dict[str, str]:
    """Each suffix's format, as far as this installation of Pillow has it."""
    return {suffix: name for suffix, name in Image.registered_extensions().items() if name in FORMATS}


@cache
def _format_names() -> list[str]:
    return [name for name in FORMATS if name in _formats().values()]


def is_image(path: str) -> bool:
    """By its suffix, or else by its content."""
    suffix = os.path.splitext(path)[1].lower()  # noqa: PTH122
    if suffix in _formats() or suffix in OTHER_IMAGE_SUFFIXES:
        return True
    if suffix in TEXT_SUFFIXES or not Path(path).is_file():
        return False
    try:
        # TGA has no signature, so almost anything passes for it.
        with Image.open(path, formats=[name for name in _format_names() if name != "TGA"]):
            return True
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        return isinstance(error, Image.DecompressionBombError)


def decoded(image: Image.Image, subject: object) -> Array:
    """CHW pixels, upright, with any alpha channel last."""
    is_cut_to_8_bits = any(
        ";16" in str(tile.args) and "BGR" not in str(tile.args) for tile in getattr(image, "tile", ())
    )
    if "exif" in image.info:
        image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I"):
        pixels = np.asarray(image)
        require(
            pixels.min() >= 0 and pixels.max() <= 65535,
            f"{subject} has 32-bit values from {pixels.min()} to {pixels.max()}; scale them to 8 or 16 bits",
        )
        return pixels.astype(np.uint16)[None]
    mode = ("L" if image.mode in GREY_MODES else "RGB") + "A" * image.has_transparency_data
    pixels = np.atleast_3d(np.asarray(image if image.mode in (mode, "F") else image.convert(mode))).transpose(2, 0, 1)
    # Pillow keeps the high byte of 16-bit colour. As 16 bits again, it gets the check on their range.
    return pixels * np.uint16(257) if is_cut_to_8_bits and pixels.dtype == np.uint8 else pixels


@contextmanager
def _opened(path: str) -> Iterator[Image.Image]:
    try:
        with Image.open(path, formats=_format_names()) as image:
            limits.check_pixels(image.height, image.width, path)
            yield image
    except InputError:
        raise
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise InputError(f"{path} has more than the limit of {limits.PIXELS_PER_FILE:,} pixels") from None
    except UnidentifiedImageError:
        raise InputError(
            f"cannot read the image {path}: it is damaged, or in a format that is not read here; convert it to PNG"
        ) from None
    except (OSError, SyntaxError, ValueError, RuntimeError) as error:
        raise InputError(f"cannot read the image {path}: {error}") from None


def shapes_of(paths: list[str]) -> list[Shape]:
    """Upright, from the headers alone."""

    def shape_of(path: str) -> Shape:
        with _opened(path) as image:
            is_turned = "exif" in image.info and image.getexif().get(ExifTags.Base.Orientation) in QUARTER_TURNS
            sides = image.size if is_turned else image.size[::-1]
            return Shape(1 if image.mode.split(";")[0] in GREY_MODES else 3, *sides)

    with warnings.catch_warnings(action="error", category=Image.DecompressionBombWarning):
        return list(map(shape_of, paths))


def read_files(paths: list[str], fit: Fitter) -> Iterator[Array]:
    def load(path: str) -> Array:
        with _opened(path) as image:
            return np.ascontiguousarray(fit(decoded(image, path), path))

    with ThreadPoolExecutor(DECODERS) as pool:
        for start in range(0, len(paths), 32):
            chunk = paths[start : start + 32]
            # Threads slow small files down, and several huge ones at once would fill the memory.
            areas = [shape.height * shape.width for shape in shapes_of(chunk)] if _is_large(chunk[0]) else []
            threaded = areas and max(areas) * DECODERS <= limits.PIXELS_PER_FILE
            with warnings.catch_warnings(action="error", category=Image.DecompressionBombWarning):
                images = list(pool.map(load, chunk) if threaded else map(load, chunk))
            yield from images


def _is_large(path: str) -> bool:
    return Path(path).is_file() and Path(path).stat().st_size >= THREADED_FROM_BYTES
