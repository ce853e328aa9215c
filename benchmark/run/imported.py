"""Images that were attacked elsewhere, as an attack that looks them up."""

import os
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from oodarena.attacks.entry import Attack, Cost
from oodarena.attacks.objective import Worst
from oodarena.attacks.search import Search
from oodarena.attacks.threats import Threat
from oodarena.base.arrays import Array
from oodarena.base.errors import InputError, require
from oodarena.base.files import digest
from oodarena.base.radius import format_radius
from oodarena.data import limits
from oodarena.data.image_set import ImageSet
from oodarena.data.sources import load_images
from oodarena.run.evidence import batches

ARRAYS = ("clean", "adversarial")
ROWS_AT_ONCE = 256


def imported_attack(name: str, source: Any, ood: Mapping[str, ImageSet], n: int | None, threat: Threat) -> Attack:
    """`source` is a file, a mapping or a pair of clean and adversarial images. `ood` holds whole sets."""
    subject, some = f"--adversarial {name}", next(iter(ood.values()))
    arrays = _arrays(source, subject)
    require(
        len(arrays[0]) == len(arrays[1]),
        f"{subject} has {len(arrays[0])} clean and {len(arrays[1])} adversarial images",
    )
    clean, adversarial = (_in_given_order(array, subject) for array in arrays)
    for images in (clean, adversarial):
        require(images.shape == some.shape, f"{subject} has images of {images.shape}, and the run's are {some.shape}")

    def count_outside(most: int | None) -> int:
        return int((~np.isin(clean.hashes, np.concatenate([images[:most].hashes for images in ood.values()]))).sum())

    of_all = f"of its {len(clean):,}"
    require(
        not (unknown := count_outside(None)),
        f"{subject}: {unknown:,} {of_all} clean images match no OOD image of this run. They must have the same pixels, "
        "in [0, 1] or as bytes and after resizing, as those in a run's clean.npy",
    )
    require(
        not (unsampled := count_outside(n)),
        f"{subject}: {unsampled:,} {of_all} clean images are not in the sample of {n}; give a larger -n, or -n all",
    )
    pairs = ((_tensor(clean[rows]), _tensor(adversarial[rows])) for rows in batches(len(clean), ROWS_AT_ONCE))
    beyond = sum(int((~(threat.admits(centres, found) & threat.is_settled(found))).sum()) for centres, found in pairs)
    require(
        not beyond,
        f"{subject}: {beyond:,} {of_all} images lie outside the {threat.norm} radius {format_radius(threat.eps)}"
        + ", or are not 8-bit" * threat.is_on_grid,
    )
    version = digest(sorted(zip(clean.hashes.tolist(), adversarial.hashes.tolist(), strict=True)))[:12]
    return Attack(_LookUp(clean, adversarial), "made elsewhere", Cost(1), version, needs="scores")


class _LookUp:
    def __init__(self, clean: ImageSet, adversarial: ImageSet) -> None:
        self.adversarial, self.rows = adversarial, defaultdict[int, list[int]](list)
        for row, image in enumerate(clean.hashes.tolist()):
            self.rows[image].append(row)

    def __call__(self, search: Search) -> Worst:
        """An image may have several attempts, or none."""
        attempts = [self.rows.get(image, []) for image in search.keys]
        worst = Worst.before_search(search.images)
        for turn in range(max(map(len, attempts))):
            tried = [index for index, rows in enumerate(attempts) if turn < len(rows)]
            points = worst.images.clone()
            points[tried] = _tensor(self.adversarial[np.array([attempts[index][turn] for index in tried])]).to(points)
            worst.consider(points, search.objective.score(points))
        return worst


def _tensor(images: ImageSet) -> Tensor:
    return torch.from_numpy(images.pixels())


def _in_given_order(array: Array, subject: str) -> ImageSet:
    """A set is in the order of its hashes, so each image carries its row as its label."""
    images = load_images((array, np.arange(len(array))), subject, quiet=True)
    return images[images.labels.argsort()]


def _arrays(source: Any, subject: str) -> list[Any]:
    if not isinstance(source, str | os.PathLike):
        is_named = isinstance(source, Mapping) and set(ARRAYS) <= source.keys()
        require(is_named or (isinstance(source, tuple) and len(source) == 2), f"{subject} needs {' and '.join(ARRAYS)}")
        return [source[key] for key in ARRAYS] if is_named else list(source)
    path = Path(source).expanduser()
    require(path.is_file(), f"{subject}: {path} does not exist")
    try:
        with zipfile.ZipFile(path) as archive:
            limits.check_unpacking(path.stat().st_size, sum(member.file_size for member in archive.infolist()), path)
        with np.load(path) as stored:
            held = ", ".join(stored.files) or "nothing"
            require(set(ARRAYS) <= set(stored.files), f"{path} holds {held}; it needs `clean` and `adversarial`")
            return [np.atleast_1d(stored[key]) for key in ARRAYS]
    except InputError:
        raise
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path} is not an .npz file of plain arrays ({error})") from None
