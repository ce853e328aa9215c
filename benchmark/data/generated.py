"""Images that are computed. NumPy's RandomState is used since its stream never changes."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np
from scipy.ndimage import gaussian_filter

from oodarena.base.arrays import Array
from oodarena.base.files import digest
from oodarena.data.image_set import ImageSet
from oodarena.data.labels import NO_LABEL, Labelling
from oodarena.data.pixels import Shape

UNCUT_SHARE = 0.2


def _smooth(random: np.random.RandomState, shape: Shape, least_blur: float, most_blur: float) -> Array:
    sigma = random.uniform(least_blur, most_blur)
    blurred = gaussian_filter(random.random_sample(shape), (0, sigma, sigma))
    stretched: Array = (blurred - blurred.min()) / max(np.ptp(blurred), 1e-12)
    return stretched


def _levels(image: Array) -> Array:
    levels: Array = np.rint(image * 255).astype(np.uint8)
    return levels


def smooth_noise(shape: Shape) -> Iterator[Array]:
    """Uniform noise, blurred and stretched to [0, 1], as in GOOD and ProoD."""
    random = np.random.RandomState(1)
    while True:
        yield _levels(_smooth(random, shape, 1, 2.5))


def blobs(shape: Shape) -> Iterator[Array]:
    """Training outliers: smooth noise, most of it cut to blobs on black, so that a black border gives nothing away."""
    random = np.random.RandomState(2)
    down, across = np.meshgrid(np.linspace(-1, 1, shape.height), np.linspace(-1, 1, shape.width), indexing="ij")
    from_centre = down**2 + across**2

    def blob() -> Array:
        texture = _smooth(random, shape, 1, 2.5)
        if random.random_sample() < UNCUT_SHARE:
            return texture
        relief = _smooth(random, shape._replace(channels=1), 1, 4) - random.uniform(0, 0.6) * from_centre
        inside = np.clip((relief - np.quantile(relief, random.uniform(0.4, 0.9))) * 20, 0, 1)
        floor = random.uniform(0, 0.9)
        cut: Array = inside * (floor + (1 - floor) * texture)
        return cut

    while True:
        yield _levels(blob())


RECIPES = {"smooth-noise": (smooth_noise, 2_000), "blobs": (blobs, 20_000)}
"""Each set's images, and how many it has."""


def generate(name: str, shape: Shape, count: int | None = None) -> ImageSet:
    images, whole = RECIPES[name]
    return ImageSet.collect(((image, NO_LABEL) for image in islice(images(shape), count or whole)), shape, name)


class OnDemand(ImageSet):
    """A generated set in the order of its making. An image is made only once a sample reaches it."""

    def __init__(self, name: str, shape: Shape) -> None:
        vars(self).update(name=name, shape=shape, labelling=Labelling(), made=generate(name, shape, 1))

    def __len__(self) -> int:
        return RECIPES[self.name][1]

    def __getitem__(self, rows: slice | Array) -> ImageSet:
        wanted = np.arange(len(self))[rows]
        if wanted.max(initial=0) >= len(self.made):
            vars(self)["made"] = generate(self.name, self.shape, int(wanted.max()) + 1)
        sample: ImageSet = self.made[wanted]
        return sample

    def __getattr__(self, name: str) -> Any:
        return getattr(self[:], name)

    @property
    def fingerprint(self) -> str:
        return digest(self.name, self[:1].fingerprint)

    def shared_with(self, other: ImageSet) -> int:
        return self[:].shared_with(other) if self[:1].shared_with(other) else 0
