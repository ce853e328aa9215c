"""All that `verify` says of one run: what holds, what does not, and what its evidence cannot show."""

from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch

from oodarena.attacks.objective import Batcher
from oodarena.audit.outcomes import Outcome, unchecked
from oodarena.audit.reopening import recorded_choice, reopened_detector, reopened_set
from oodarena.audit.rescoring import Rescorer
from oodarena.base.errors import InputError
from oodarena.base.hardware import fitting_batch_size
from oodarena.data.image_set import ImageSet
from oodarena.run.scoring import Scorer, labelled_part
from oodarena.store.formats import check_images, is_sealed
from oodarena.store.record import ID, ROBUST_ID, Run


def verified(run: Run, named: dict[str, Any], device: torch.device, borrowed: ExitStack) -> Iterator[Outcome]:
    """`named` holds the user's options, which replace those that the run recorded."""
    check_images(run)
    yield Outcome("files", True, "the checksums match")
    sealed = is_sealed(run.folder)
    yield (
        unchecked("record", "format 1 has no checksum of it")
        if sealed is None
        else Outcome("record", sealed, "must be as it was written")
    )

    choice, id_images = recorded_choice(run, named), reopened_set(run, ID, named)
    try:
        detector = reopened_detector(run, choice, id_images, named, device, borrowed)
    except InputError as error:
        yield Outcome("detector", False, str(error))
        return
    yield Outcome(
        "weights", detector.identity["weights"] == run.info.fingerprints["weights"], "must be those of the run"
    )
    for name, group in run.groups.items():
        if name != ID:
            yield _sample(run, name, reopened_set(run, name, {}) if group.is_ood else id_images)
    batcher = Batcher(fitting_batch_size(detector.bytes_per_image, device))
    yield from Rescorer(run, Scorer(detector, device, batcher, run.info.noise), id_images).outcomes()
    if run.info.is_attacked:
        yield unchecked(
            "each attack", "only an image's worst case is kept, so an attack's scores where it lost are not"
        )
        yield unchecked("gradients, trust", "only a new search can show these, or that no image is worse")


def _sample(run: Run, name: str, whole: ImageSet | None) -> Outcome:
    """Hand-picked outliers would pass every other check."""
    group = run.groups[name]
    if whole is None or (group.is_ood and whole.fingerprint != run.info.sets[name]["fingerprint"]):
        return unchecked(
            f"{name}/sample", f"the set that it was drawn from {'is not here' if whole is None else 'has changed'}"
        )
    first = (labelled_part(whole) if name == ROBUST_ID and whole.is_labelled else whole)[: len(group.hashes)]
    return Outcome(f"{name}/sample", np.array_equal(first.hashes, group.hashes), "must be the first images of its set")
