"""From whatever names some images to an `ImageSet`."""

import os
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from oodarena.base.errors import InputError, require
from oodarena.base.progress import progress_bar
from oodarena.data import arrays, image_files
from oodarena.data.catalogue import BALANCED, DOWNLOADS, EMBEDDED, EMBEDDED_FOLDER, GENERATED, cache_path, is_named
from oodarena.data.image_set import ImageSet
from oodarena.data.pixels import Shape, parse_size
from oodarena.data.stream import Stream

Source = Any
"""A data set's name, a path, an array or tensor, a pair of images and labels, or a torch data set."""


def load_images(
    source: Source, role: str, size: object = None, image_root: Path | None = None, quiet: bool = False
) -> ImageSet:
    """Read images at `size`, or at their own size if none is given."""
    subject = source if isinstance(source, str | os.PathLike) else role
    sides = () if size is None else parse_size(size)
    stream = _open(source, subject, Shape(*sides).checked() if len(sides) == 3 else None, image_root)
    shape = Shape(*sides) if len(sides) == 3 else _own_shape(stream.shapes(), sides, subject)
    with progress_bar(
        f"reading {role}", stream.count, quiet, iterable=stream.read(shape), leave=False, delay=3
    ) as images:
        return ImageSet.collect(images, shape, subject)


def _own_shape(shapes: Counter[Shape], sides: tuple[int, ...], subject: object) -> Shape:
    require(shapes, f"{subject} has no images")
    sizes: Counter[tuple[int, ...]] = Counter()
    for shape, count in shapes.items():
        sizes[shape[1:]] += count
    commonest, count = sizes.most_common(1)[0]
    require(sides or 2 * count > sizes.total(), f"{subject} has images of {len(sizes)} sizes; choose one by --size")
    return Shape(max(shape.channels for shape in shapes), *(sides or commonest)).checked()


def _open(source: Source, subject: object, shape: Shape | None, image_root: Path | None) -> Stream:
    if is_named(source):
        return _named(source, shape)
    if isinstance(source, str | os.PathLike):
        return _at(Path(source).expanduser(), image_root)
    if hasattr(source, "shape") and hasattr(source, "dtype"):
        return arrays.from_memory(source, None, subject)
    if isinstance(source, tuple) and len(source) == 2 and getattr(source[0], "ndim", 0) > getattr(source[1], "ndim", 1):
        return arrays.from_memory(*source, subject)
    is_dataset = hasattr(source, "__iter__") or hasattr(source, "__getitem__")
    require(is_dataset, f"{subject} is a {type(source).__name__}; give a path, an array, a tensor or a data set")
    return arrays.from_dataset(source, subject)


def _named(name: str, shape: Shape | None) -> Stream:
    if name in EMBEDDED:
        return arrays.from_npz(EMBEDDED_FOLDER / f"{name}.npz")
    if name in DOWNLOADS:
        if not cache_path(name).is_file():
            from oodarena.data.downloads import download

            download(name)
        return arrays.from_npz(cache_path(name))
    if name in BALANCED:
        source, per_class = BALANCED[name]
        whole = load_images(source, name)
        rows = np.concatenate([np.flatnonzero(whole.labels == label)[:per_class] for label in np.unique(whole.labels)])
        return arrays.from_memory(whole[rows].levels(), whole.labels[rows], name)
    if shape is None:
        raise InputError(f"{name} is generated and has no size of its own; give --size CHANNELSxHEIGHTxWIDTH")
    from oodarena.data import generated

    return arrays.from_memory(getattr(generated, GENERATED[name])(shape), None, name)


def _at(path: Path, image_root: Path | None) -> Stream:
    require(path.exists(), f"{path} does not exist, and is not a data set that `bench list` names")
    suffix = path.suffix.lower()
    if path.is_dir():
        return image_files.from_folder(path)
    if suffix in (".txt", ".lst", ".list"):
        return image_files.from_list(path, image_root)
    require(suffix in (".npy", ".npz"), f"cannot read {path}; give a folder of images, a .npz, a .npy or a .txt list")
    return arrays.from_npy(path) if suffix == ".npy" else arrays.from_npz(path)
