"""From whatever names some images to an `ImageSet`."""

import os
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from oodarena.base.errors import InputError, require
from oodarena.base.progress import progress_bar
from oodarena.data import arrays
from oodarena.data.catalogue import BALANCED, DOWNLOADS, EMBEDDED, EMBEDDED_FOLDER, GENERATED, cache_path, is_named
from oodarena.data.fitter import Fitter
from oodarena.data.image_files import read_files, shapes_of
from oodarena.data.image_set import ImageSet
from oodarena.data.listings import Listing, list_folder, read_list
from oodarena.data.pixels import Shape, parse_size
from oodarena.data.resizing import Resizing
from oodarena.data.stream import Stream

Source = Any
"""A data set's name, a path, an array or tensor, a pair of images and labels, or a torch data set."""
DEFAULT_RESIZING = Resizing()


def load_images(
    source: Source,
    role: str,
    size: object = None,
    image_root: Path | None = None,
    quiet: bool = False,
    *,
    resizing: Resizing = DEFAULT_RESIZING,
    most_files: int | None = None,
) -> ImageSet:
    """Read images at `size`, or at their own size if none is given."""
    subject = source if isinstance(source, str | os.PathLike) else role
    sides = (resizing.sides * 2)[:2] if size is None else parse_size(size)
    shape = Shape(*sides).checked() if len(sides) == 3 else None
    if is_named(source) and source in GENERATED:
        return _generated(source, shape)
    stream = _open(source, subject, image_root, most_files, quiet)
    fit = Fitter(shape or _own_shape(stream, sides, subject), resizing)
    resizing.require_covers(fit.shape)
    with progress_bar(f"reading {role}", stream.count, quiet, iterable=stream.read(fit), leave=False, delay=3) as read:
        images = ImageSet.collect(read, fit.shape, subject)
    fit.finish()
    names = None if stream.names is None else np.array(stream.names)
    return replace(images, names=names, labelling=stream.labelling, was_resized=fit.has_resized).by_hash()


def _own_shape(stream: Stream, sides: tuple[int, ...], subject: object) -> Shape:
    shapes = stream.shapes()
    require(shapes, f"{subject} has no images")
    sizes = Counter(shape[1:] for shape in shapes)
    commonest, count = sizes.most_common(1)[0]
    require(sides or 2 * count > len(shapes), f"{subject} has images of {len(sizes)} sizes; choose one by --size")
    height, width = sides or commonest
    coloured = [row for row, shape in enumerate(shapes) if shape.channels > 1]
    if 0 < 2 * len(coloured) < len(shapes):
        first = stream.names[coloured[0]] if stream.names else f"number {coloured[0]}"
        raise InputError(
            f"most images of {subject} are grey, but {len(coloured):,} are stored in colour, such as {first}; "
            f"say what the model takes by --size 1x{height}x{width} or --size 3x{height}x{width}"
        )
    return Shape(3 if coloured else 1, height, width).checked()


def _generated(name: str, shape: Shape | None) -> ImageSet:
    from oodarena.data.generated import generate

    if shape is None:
        raise InputError(f"{name} is generated and has no size of its own; give --size CHANNELSxHEIGHTxWIDTH")
    return generate(name, shape).by_hash()


def _open(source: Source, subject: object, image_root: Path | None, most_files: int | None, quiet: bool) -> Stream:
    if is_named(source):
        return _named(source, quiet)
    if isinstance(source, str | os.PathLike):
        return _at(Path(source).expanduser(), image_root, most_files)
    if hasattr(source, "shape") and hasattr(source, "dtype"):
        return arrays.from_memory(source, None, subject)
    if isinstance(source, tuple) and len(source) == 2 and getattr(source[0], "ndim", 0) > getattr(source[1], "ndim", 1):
        return arrays.from_memory(*source, subject)
    is_dataset = hasattr(source, "__iter__") or hasattr(source, "__getitem__")
    require(is_dataset, f"{subject} is a {type(source).__name__}; give a path, an array, a tensor or a data set")
    return arrays.from_dataset(source, subject)


def _named(name: str, quiet: bool) -> Stream:
    if name in EMBEDDED:
        return arrays.from_npz(EMBEDDED_FOLDER / f"{name}.npz")
    if name in DOWNLOADS:
        if not cache_path(name).is_file():
            from oodarena.data.downloads import download

            download(name, quiet)
        return arrays.from_npz(cache_path(name))
    source, per_class = BALANCED[name]
    whole = load_images(source, name, quiet=quiet)
    rows = np.concatenate([np.flatnonzero(whole.labels == label)[:per_class] for label in np.unique(whole.labels)])
    return arrays.from_memory(whole[rows].levels(), whole.labels[rows], name)


def _at(path: Path, image_root: Path | None, most_files: int | None) -> Stream:
    require(path.exists(), f"{path} does not exist, and is not a data set that `bench list` names")
    suffix = path.suffix.lower()
    if path.is_dir():
        return _files(list_folder(path).at_most(most_files))
    if suffix in (".txt", ".lst", ".list"):
        return _files(read_list(path, image_root).at_most(most_files))
    require(suffix in (".npy", ".npz"), f"cannot read {path}; give a folder of images, a .npz, a .npy or a .txt list")
    return arrays.from_npy(path) if suffix == ".npy" else arrays.from_npz(path)


def _files(listing: Listing) -> Stream:
    paths = [os.path.join(listing.root, name) for name in listing.names]  # noqa: PTH118
    return Stream(
        len(paths),
        lambda: shapes_of(paths),
        lambda fit: zip(read_files(paths, fit), listing.labels, strict=True),
        listing.names,
        listing.labelling,
    )
