"""Image files, in folders or named by an OpenOOD image list."""

import os
import re
import warnings
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from oodarena.base.arrays import Array
from oodarena.base.errors import InputError, require
from oodarena.data import limits
from oodarena.data.pixels import Shape, fitted, in_unit_range
from oodarena.data.stream import NO_LABEL, Stream

FORMATS = ("PNG", "JPEG", "BMP", "GIF", "PPM", "TIFF", "WEBP")
SUFFIXES = {".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".gif", ".ppm", ".pgm", ".tif", ".tiff", ".webp"}
GREY_MODES = ("1", "L", "LA", "I", "F")
OPENOOD_IMAGE_FOLDERS = ("", "images_classic", "images_largescale")
DECODERS = 4
THREADED_FROM_BYTES = 16 << 10


def decoded(image: Image.Image, subject: object) -> Array:
    """CHW pixels, upright. Transparency is dropped, as torchvision's loader drops it."""
    if "exif" in image.info:
        image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I"):
        pixels = np.asarray(image).clip(0, 65535).astype(np.uint16)[None]
    elif image.mode in GREY_MODES:
        pixels = np.asarray(image if image.mode in "LF" else image.convert("L"))[None]
    else:
        colour = image if image.mode == "RGB" else image.convert("RGBA" if image.mode == "P" else "RGB")
        pixels = np.asarray(colour).transpose(2, 0, 1)[:3]
    return in_unit_range(pixels, subject)


@contextmanager
def _opened(path: str) -> Iterator[Image.Image]:
    try:
        with Image.open(path, formats=FORMATS) as image:
            limits.check_pixels(image.height, image.width, path)
            yield image
    except InputError:
        raise
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise InputError(f"{path} has more than the limit of {limits.PIXELS_PER_FILE:,} pixels") from None
    except (OSError, SyntaxError, ValueError) as error:
        raise InputError(f"cannot read the image {path}: {error}") from None


def _stream(paths: list[str], labels: list[int]) -> Stream:
    def shape_of(path: str) -> Shape:
        with _opened(path) as image:
            return Shape(1 if image.mode.split(";")[0] in GREY_MODES else 3, image.height, image.width)

    def shapes() -> Counter[Shape]:
        with warnings.catch_warnings(action="error", category=Image.DecompressionBombWarning):
            return Counter(map(shape_of, paths))

    def read(shape: Shape) -> Iterator[tuple[Array, int]]:
        def load(path: str) -> Array:
            with _opened(path) as image:
                return fitted(decoded(image, path), shape)

        with ThreadPoolExecutor(DECODERS) as pool:
            for start in range(0, len(paths), 32):
                chunk = paths[start : start + 32]
                # Threads slow small files down, and several huge ones at once would fill the memory.
                with warnings.catch_warnings(action="error", category=Image.DecompressionBombWarning):
                    areas = (
                        [found.height * found.width for found in map(shape_of, chunk)] if _is_large(chunk[0]) else []
                    )
                    threaded = areas and max(areas) * DECODERS <= limits.PIXELS_PER_FILE
                    images = list(pool.map(load, chunk) if threaded else map(load, chunk))
                yield from zip(images, labels[start : start + 32], strict=True)

    return Stream(len(paths), shapes, read)


def _is_large(path: str) -> bool:
    return Path(path).is_file() and Path(path).stat().st_size >= THREADED_FROM_BYTES


def from_folder(folder: Path) -> Stream:
    paths: list[str] = []
    class_names: list[str | None] = []
    visited = set()
    for parent, children, names in os.walk(folder, onerror=_raise, followlinks=True):
        visited.add(Path(parent).resolve())
        children[:] = sorted(
            child
            for child in children
            if not child.startswith((".", "__MACOSX")) and Path(parent, child).resolve() not in visited
        )
        found = sorted(name for name in names if not name.startswith(".") and Path(name).suffix.lower() in SUFFIXES)
        paths += [f"{parent}{os.sep}{name}" for name in found]
        class_names += [next(iter(Path(parent).relative_to(folder).parts), None)] * len(found)
        limits.check_count(len(paths), folder)
    require(paths, f"{folder} has no images ({', '.join(sorted(SUFFIXES))})")
    numbers = _class_numbers(set(class_names))
    return _stream(paths, [numbers.get(name, NO_LABEL) for name in class_names])


def _raise(error: OSError) -> None:
    raise error


def _class_numbers(folders: set[str | None]) -> dict[str | None, int]:
    """Folders named 0, 1, 2 and so on are those classes. Other names count in sorted order, as in torchvision."""
    names = sorted(name for name in folders if name)
    if None in folders or len(names) < 2:
        return {}
    if all(name.isdecimal() for name in names):
        if min(map(int, names)) == 0:
            return {name: int(name) for name in names}
        names.sort(key=int)
    return {name: number for number, name in enumerate(names)}


def from_list(path: Path, image_root: Path | None) -> Stream:
    """Each line is a path and, if known, a class number."""
    require(path.stat().st_size <= limits.LIST_BYTES, f"{path} is past the limit of {limits.LIST_BYTES >> 20} MiB")
    names, labels = [], []
    try:
        with path.open(encoding="utf-8-sig") as stream:
            limits.check_count(sum(block.count("\n") for block in iter(lambda: stream.read(1 << 20), "")), path)
            stream.seek(0)
            for line in iter(lambda: stream.readline(limits.LINE_CHARACTERS + 1), ""):
                require(
                    len(line) <= limits.LINE_CHARACTERS,
                    f"{path} has a line past the limit of {limits.LINE_CHARACTERS} characters",
                )
                require("\0" not in line, f"{path} is not UTF-8 text; save it as UTF-8")
                if line.strip() and not line.lstrip().startswith("#"):
                    *before, last = line.strip().rsplit(None, 1)
                    labelled = before and re.fullmatch(r"-?\d{1,9}", last)
                    names.append((before[0] if labelled else line.strip()).strip('"').replace("\\", "/"))
                    labels.append(int(last) if labelled else NO_LABEL)
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    require(names, f"{path} lists no images")
    nearby = [base / folder for base in path.absolute().parents[:3] for folder in OPENOOD_IMAGE_FOLDERS]
    root = image_root or next((root for root in (*nearby, Path()) if os.path.isfile(root / names[0])), None)  # noqa: PTH113
    if root is None:
        raise InputError(f"{path} lists {names[0]!r}, which is not beside it; name the images' folder by --image-root")
    return _stream([str(root / name) for name in names], labels)
