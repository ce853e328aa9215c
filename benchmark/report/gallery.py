"""Examples of what the attacks did: the clean image, the perturbation and the adversarial image."""

import io
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from PIL import Image

from oodarena.base.arrays import Array
from oodarena.stats.metrics import threshold
from oodarena.stats.units import units_of
from oodarena.store.record import ADVERSARIAL_FILE, CLEAN, CLEAN_FILE, WORST, DamagedRun, Run, winners

EXAMPLES = 6
LONGEST_SIDE = 224


class Example(NamedTuple):
    ood_set: str
    attack: str
    pictures: list[bytes]
    scores: list[str]
    """Before and after, each with the detector's decision."""


def examples(run: Run) -> Iterator[Example]:
    """The first images of each set. They are in hash order, so nothing is picked for effect."""
    if not (run.folder / ADVERSARIAL_FILE).is_file():
        return
    cut, score = threshold(np.sort(run.id_scores), 95), run.info.score
    unit = {"msp": "MSP", "reject": "reject mass"}.get(score, "score")
    for name, group in run.ood.items():
        rows = slice(min(max(EXAMPLES // len(run.ood), 1), len(group.hashes)))
        try:
            images = [run.images(file, name, rows) for file in (CLEAN_FILE, ADVERSARIAL_FILE)]
        except (OSError, ValueError, EOFError):
            raise DamagedRun(f"the images in {run.folder} are damaged or missing") from None
        shown = group.take(rows)
        for row, (clean, adversarial, winner) in enumerate(zip(*images, winners(shown.columns.values()), strict=True)):
            change = adversarial - clean
            stretched = 0.5 + change / max(2 * np.abs(change).max(), 1e-12)
            values = [float(shown.column(attack)["score"][row]) for attack in (CLEAN, WORST)]
            scores = [
                f"{unit} {units_of(score).own(value):.3g}, {'rejected' if value > cut else 'accepted'}"
                for value in values
            ]
            yield Example(name, list(shown.columns)[winner], [*map(_png, (clean, stretched, adversarial))], scores)


def _png(pixels: Array) -> bytes:
    levels = np.rint(255 * pixels.clip(0, 1)).astype(np.uint8)
    image, buffer = Image.fromarray(levels[0] if len(levels) == 1 else levels.transpose(1, 2, 0)), io.BytesIO()
    image.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
    image.save(buffer, "png")
    return buffer.getvalue()
