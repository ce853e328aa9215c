"""Images in .npy and .npz files, arrays, tensors and torch data sets."""

import math
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any

import numpy as np
from PIL import Image

from oodarena.base.arrays import Array
from oodarena.base.errors import InputError, require
from oodarena.data import limits
from oodarena.data.fitter import Fitter
from oodarena.data.image_files import decoded
from oodarena.data.labels import IMAGE_NAMES, LABEL_NAMES, LIKE_A_LABEL, NO_LABEL, label_key
from oodarena.data.pixels import Shape, channels_first
from oodarena.data.stream import Stream

CHUNK_BYTES = 4 << 20


@dataclass(frozen=True)
class StoredArray:
    """An array in a file, known by its header until its rows are asked for."""

    open: Callable[[], AbstractContextManager[IO[bytes]]]
    shape: tuple[int, ...]
    column_major: bool
    dtype: np.dtype[Any]

    @classmethod
    def at(cls, opener: Callable[[], AbstractContextManager[IO[bytes]]]) -> "StoredArray":
        with opener() as stream:
            return cls(opener, *_header(stream))

    def chunks(self, subject: Path) -> Iterator[Array]:
        row_bytes = math.prod(self.shape[1:]) * self.dtype.itemsize
        rows = self.shape[0] if self.column_major else max(CHUNK_BYTES // max(row_bytes, 1), 1)
        require(not self.dtype.hasobject, f"{subject} holds pickled objects, which are never loaded; save plain arrays")
        require(
            row_bytes * self.shape[0] <= limits.ARRAY_BYTES and row_bytes * rows <= limits.FREELY_UNPACKED_BYTES,
            f"{subject} holds an array of {self.shape}, past the limit of {limits.ARRAY_BYTES >> 30} GiB, or of "
            f"{limits.FREELY_UNPACKED_BYTES >> 20} MiB for one image or an array in Fortran order",
        )
        with _reading(subject), self.open() as stream:
            _header(stream)
            for start in range(0, self.shape[0], rows):
                count = min(rows, self.shape[0] - start)
                flat = np.frombuffer(stream.read(count * row_bytes), self.dtype)
                yield flat.reshape((count, *self.shape[1:]), order="F" if self.column_major else "C")


def _header(stream: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    major, _ = np.lib.format.read_magic(stream)
    return (np.lib.format.read_array_header_1_0 if major == 1 else np.lib.format.read_array_header_2_0)(stream)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (ValueError, EOFError, TokenError, zipfile.BadZipFile, zlib.error, NotImplementedError) as error:
        raise InputError(f"{path} is cut short, damaged or not a NumPy file ({error})") from None


@contextmanager
def _member(path: Path, name: str) -> Iterator[IO[bytes]]:
    with zipfile.ZipFile(path) as archive, archive.open(name) as stream:
        yield stream


def from_npy(path: Path) -> Stream:
    with _reading(path):
        images = StoredArray.at(lambda: path.open("rb"))
    return _stream(images.shape, partial(images.chunks, path), None, path)


def from_npz(path: Path) -> Stream:
    with _reading(path), zipfile.ZipFile(path) as archive:
        members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
        limits.check_unpacking(path.stat().st_size, sum(member.file_size for member in members), path)
        arrays = {member.filename[:-4]: StoredArray.at(partial(_member, path, member.filename)) for member in members}
    names = ["images"] if "images" in arrays else [name for name, array in arrays.items() if len(array.shape) >= 3]
    require(
        len(names) == 1, f"{path} holds {', '.join(arrays) or 'no arrays'}; save the images under the name 'images'"
    )
    images = arrays[names[0]]
    one_each = [
        name
        for name, array in arrays.items()
        if name in LABEL_NAMES
        or (array.shape in (images.shape[:1], (*images.shape[:1], 1)) and _may_label(name, array))
    ]
    key, labelling = label_key(one_each, path)
    labels = arrays[key] if key else None
    if labels:
        _check_label_shape(labels.shape, images.shape, path)
    values = np.concatenate([*labels.chunks(path)]) if labels and labels.shape[0] else None
    return replace(_stream(images.shape, partial(images.chunks, path), values, path), labelling=labelling)


def _may_label(name: str, array: StoredArray) -> bool:
    return array.dtype.kind in "iu" or (array.dtype.kind in "fb" and bool(LIKE_A_LABEL.search(name)))


def from_memory(images: Any, labels: Any, subject: object) -> Stream:
    def chunks() -> Iterator[Array]:
        rows = max(CHUNK_BYTES // (4 * math.prod(images.shape[1:])), 1)
        return (_as_array(images[start : start + rows]) for start in range(0, len(images), rows))

    return _stream(tuple(images.shape), chunks, None if labels is None else _as_array(labels), subject)


def from_dataset(dataset: Any, subject: object) -> Stream:
    """Items are images, or sequences or dicts with the image and its label. A DataLoader's items are batches."""

    def items() -> Iterator[Any]:
        by_index = hasattr(dataset, "__len__") and not hasattr(dataset, "__iter__")
        return (dataset[index] for index in range(len(dataset))) if by_index else iter(dataset)

    def pairs() -> Iterator[tuple[Array, int]]:
        for item in items():
            if isinstance(item, dict):
                item = item[image_key], item.get(key)
            image, label = (*item, None)[:2] if isinstance(item, tuple | list) else (item, None)
            if isinstance(image, Image.Image):
                batch = decoded(image, subject)[None]
            else:
                pixels = _as_array(image)
                batch = channels_first(pixels if pixels.ndim == 4 else pixels[None], subject)
            labels = _whole_labels(None if label is None else _as_array(label), len(batch), subject)
            yield from zip(batch, labels, strict=True)

    is_one_shot = isinstance(dataset, Iterator)
    require(not is_one_shot, f"{subject} is an iterator, which can be read only once; give a list or a data set")
    first = next(items(), None)
    keys = list(map(str, first)) if isinstance(first, dict) else []
    image_key = next((name for name in IMAGE_NAMES if name in keys), None)
    require(image_key or not isinstance(first, dict), f"{subject} gives dicts with {', '.join(keys)} and no 'image'")
    key, labelling = label_key([name for name in keys if name in LABEL_NAMES or LIKE_A_LABEL.search(name)], subject)
    return Stream(
        len(dataset) if hasattr(dataset, "__len__") and not hasattr(dataset, "batch_size") else None,
        lambda: [Shape.of(image.shape) for image, _ in islice(pairs(), 16)],
        lambda fit: ((fit(image, subject), label) for image, label in pairs()),
        labelling=labelling,
    )


def _as_array(values: Any) -> Array:
    if hasattr(values, "detach"):
        values = (values.float() if values.is_floating_point() else values).detach().cpu().numpy()
    return np.asarray(values)


def _check_label_shape(shape: tuple[int, ...], image_shape: tuple[int, ...], subject: object) -> None:
    limits.check_count(math.prod(shape), f"the list of labels in {subject}")
    require(
        shape[:1] == image_shape[:1] and math.prod(shape[1:]) == 1,
        f"{subject} has labels of shape {shape} for images of {image_shape}; give one class number for each image",
    )


def _whole_labels(labels: Array | None, count: int, subject: object) -> list[int]:
    if labels is None:
        return [NO_LABEL] * count
    labels = np.atleast_1d(labels)
    _check_label_shape(labels.shape, (count,), subject)
    is_whole = labels.dtype.kind in "iub" or (labels.dtype.kind == "f" and (labels == np.rint(labels)).all())
    require(is_whole, f"the labels of {subject} must be class numbers, not {labels.dtype} values like {labels.flat[0]}")
    whole: list[int] = labels.ravel().astype(np.int64).tolist()
    return whole


def _stream(
    shape: tuple[int, ...], chunks: Callable[[], Iterator[Array]], labels: Array | None, subject: object
) -> Stream:
    require(shape and math.prod(shape) > 0, f"{subject} has no images")
    limits.check_count(shape[0], subject)
    image_shape = Shape.of(channels_first(np.empty((0, *shape[1:]), np.uint8), subject).shape[1:])
    limits.check_pixels(image_shape.height, image_shape.width, subject)
    whole = _whole_labels(labels, shape[0], subject)

    def read(fit: Fitter) -> Iterator[tuple[Array, int]]:
        images = (fit(image, subject) for chunk in chunks() for image in channels_first(chunk, subject))
        return zip(images, whole, strict=True)

    return Stream(shape[0], lambda: [image_shape], read)
