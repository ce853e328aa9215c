"""The published runs that fill in the other detectors."""

from collections.abc import Sequence

from oodarena.store.identity import protocol
from oodarena.store.record import Run


def filled_in(own: Sequence[Run], published: Sequence[Run]) -> list[Run]:
    """Published runs of the detectors that `own`, which share a protocol, lack."""
    wanted, present = own[0].info, {run.info.label for run in own}
    narrowed = (
        run.narrowed(wanted.attacks, own[0].ood)
        for run in published
        if run.info.label not in present and set(wanted.attacks) <= set(run.info.attacks)
    )
    return [run for run in narrowed if protocol(run) == protocol(own[0])]
