"""A set of images, decoded once into a temporary file so that its size does not show in memory."""

import hashlib
import tempfile
import weakref
from array import array
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import IO

import numpy as np

from oodarena.base.arrays import Array
from oodarena.base.errors import require
from oodarena.data import limits
from oodarena.data.labels import Labelling
from oodarena.data.pixels import Shape


def image_hash(content: bytes) -> int:
    return int.from_bytes(hashlib.sha256(content).digest()[:8])


class Spool:
    def __init__(self) -> None:
        self.file: IO[bytes] = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self.file.close)


@dataclass(frozen=True)
class ImageSet:
    """Images, as a rule in the order of their hashes, which no file order changes."""

    shape: Shape
    hashes: Array
    labels: Array
    extents: Array
    """Each image's offset and length in the spool."""
    spool: Spool
    names: Array | None = None
    """The files that the images came from, if any."""
    labelling: Labelling = field(default_factory=Labelling)
    was_resized: bool = False

    @classmethod
    def collect(cls, images: Iterable[tuple[Array, int]], shape: Shape, subject: object) -> "ImageSet":
        spool, hashes, labels, lengths = Spool(), array("Q"), array("q"), array("q")
        for image, label in images:
            content = image.tobytes()
            hashes.append(image_hash(content))
            labels.append(label)
            lengths.append(spool.file.write(content))
            limits.check_count(len(labels), subject)
        require(labels, f"{subject} has no images")
        extents = np.stack([np.cumsum(lengths) - lengths, lengths], 1)
        return cls(shape, np.array(hashes, np.uint64), np.array(labels), extents, spool)

    def by_hash(self) -> "ImageSet":
        return self[np.lexsort((self.labels, self.hashes))]

    def __len__(self) -> int:
        return len(self.hashes)

    def __getitem__(self, rows: slice | Array) -> "ImageSet":
        names = None if self.names is None else self.names[rows]
        return replace(
            self, hashes=self.hashes[rows], labels=self.labels[rows], extents=self.extents[rows], names=names
        )

    @property
    def is_labelled(self) -> bool:
        """Whether any image has a label. One without has a negative number."""
        return bool((self.labels >= 0).any())

    def shared_with(self, other: "ImageSet") -> int:
        return int(np.isin(self.hashes, other.hashes).sum())

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(str(self.shape).encode() + self.hashes.astype(">u8").tobytes()).hexdigest()[:16]

    @property
    def labelled_fingerprint(self) -> str:
        return hashlib.sha256(self.fingerprint.encode() + self.labels.astype(">i8").tobytes()).hexdigest()[:16]

    def pixels(self) -> Array:
        """All of these images as float32 NCHW in [0, 1]. Slice the set first."""
        batch = np.empty((len(self), *self.shape), np.float32)
        for image, (offset, length) in zip(batch.reshape(len(self), -1), self.extents.tolist(), strict=True):
            self.spool.file.seek(offset)
            content = self.spool.file.read(length)
            if length == image.size:
                np.divide(np.frombuffer(content, np.uint8), np.float32(255), out=image)
            else:
                image[:] = np.frombuffer(content, np.float32)
        return batch

    def levels(self) -> Array:
        """All of these images rounded to bytes."""
        batch = np.empty((len(self), *self.shape), np.uint8)
        for start in range(0, len(self), 256):
            batch[start : start + 256] = np.rint(self[start : start + 256].pixels() * 255)
        return batch
