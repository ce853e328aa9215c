"""Examples of what the attacks did: the clean image, the perturbation and the adversarial image."""

import io
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from PIL import Image

from oodarena.base.arrays import Array
from oodarena.report.table import Field, Table
from oodarena.stats.fooled import Decision, fooled, has_file_names, worst_first
from oodarena.stats.units import units_of
from oodarena.store.record import ADVERSARIAL_FILE, CLEAN_FILE, DamagedRun, Run

EXAMPLES = 6
MOST_LISTED = 50
LONGEST_SIDE = 224


class Example(NamedTuple):
    decision: Decision
    pictures: list[bytes]
    scores: list[str]
    """Before and after, each with the detector's decision."""


def examples(run: Run) -> Iterator[Example]:
    """The images of each set that look most like ID images after the attacks, worst first."""
    if not (run.folder / ADVERSARIAL_FILE).is_file():
        return
    unit = units_of(run.info.score).name
    for image in worst_first(run, max(EXAMPLES // len(run.ood), 1)):
        try:
            rows = slice(image.row, image.row + 1)
            clean, adversarial = (run.images(file, image.ood_set, rows)[0] for file in (CLEAN_FILE, ADVERSARIAL_FILE))
        except (OSError, ValueError, EOFError):
            raise DamagedRun(f"the images in {run.folder} are damaged or missing") from None
        change = adversarial - clean
        stretched = 0.5 + change / max(2 * np.abs(change).max(), 1e-12)
        scores = [
            f"{unit} {score:.3g}, {'accepted' if accepted else 'rejected'}"
            for score, accepted in (
                (image.clean_score, image.accepted_clean),
                (image.worst_score, image.accepted_worst),
            )
        ]
        yield Example(image, [*map(_png, (clean, stretched, adversarial))], scores)


def fooled_table(run: Run) -> Table | None:
    if not (images := fooled(run) if has_file_names(run) else []):
        return None
    rows = [
        [
            *map(Field, (image.file, image.ood_set, image.cause)),
            *(Field(f"{score:.6g}", number=score) for score in (image.clean_score, image.worst_score)),
        ]
        for image in images[:MOST_LISTED]
    ]
    title = f"{len(images):,} file(s) fooled the detector, worst first"
    title += f"; the first {MOST_LISTED} are here, and all in fooled.csv" * (len(images) > MOST_LISTED)
    unit = units_of(run.info.score).name
    return Table(title, ["File", "Set", "Attack", f"Clean {unit}", f"Worst {unit}"], rows, 3)


def _png(pixels: Array) -> bytes:
    levels = np.rint(255 * pixels.clip(0, 1)).astype(np.uint8)
    image, buffer = Image.fromarray(levels[0] if len(levels) == 1 else levels.transpose(1, 2, 0)), io.BytesIO()
    image.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
    image.save(buffer, "png")
    return buffer.getvalue()
