"""Images that are computed. NumPy's RandomState is used since its stream never changes."""

import numpy as np
from scipy.ndimage import gaussian_filter

from oodarena.base.arrays import Array
from oodarena.data.pixels import Shape

NOISE_IMAGES = 2_000
BLOB_IMAGES = 20_000
UNCUT_SHARE = 0.2


def _smooth(random: np.random.RandomState, shape: Shape, least_blur: float, most_blur: float) -> Array:
    sigma = random.uniform(least_blur, most_blur)
    blurred = gaussian_filter(random.random_sample(shape), (0, sigma, sigma))
    stretched: Array = (blurred - blurred.min()) / max(np.ptp(blurred), 1e-12)
    return stretched


def _levels(image: Array) -> Array:
    levels: Array = np.rint(image * 255).astype(np.uint8)
    return levels


def smooth_noise(shape: Shape) -> Array:
    """Uniform noise, blurred and stretched to [0, 1], as in GOOD and ProoD."""
    random = np.random.RandomState(1)
    return np.stack([_levels(_smooth(random, shape, 1, 2.5)) for _ in range(NOISE_IMAGES)])


def blobs(shape: Shape) -> Array:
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

    return np.stack([_levels(blob()) for _ in range(BLOB_IMAGES)])
