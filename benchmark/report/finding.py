"""The published runs that fill in the other detectors."""

from collections.abc import Sequence

from oodarena.store.identity import protocol
from oodarena.store.record import ATTACKED_ID, Run


def is_side_run(run: Run) -> bool:
    """Published beside a detector's main run, under another threat or with attacks on ID images."""
    return run.source == "published" and run.folder.name != run.info.label


def filled_in(own: Sequence[Run], published: Sequence[Run]) -> list[Run]:
    """Published runs of the detectors that `own`, which share a protocol, lack. One for each label."""
    wanted, present = protocol(own[0]), {run.info.label for run in own}
    attacks, moves_id = own[0].info.attacks, any(ATTACKED_ID in run.groups for run in own)
    others = [run for run in published if run.info.label not in present and set(attacks) <= set(run.info.attacks)]
    whole = [run for run in others if moves_id and ATTACKED_ID in run.groups]
    narrowed = (run.narrowed(attacks, own[0].ood) for run in sorted(others, key=is_side_run))
    found: dict[str, Run] = {}
    for run in (*whole, *narrowed):
        if protocol(run) == wanted:
            found.setdefault(run.info.label, run)
    return list(found.values())
