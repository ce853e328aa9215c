"""Picks the images on which the checks of `attacks/masking/checks.py` look at a run."""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from oodarena.attacks.masking.checks import Checks, Report, rank
from oodarena.base.arrays import Array
from oodarena.run.measurement import Measurement, Side
from oodarena.store.record import ATTACKED_ID, CLEAN, selection

SETTLED = 0.02
"""In rank. An image, or a set, that can fall no further than this has no robustness left to overstate."""
IMAGES_PER_PROBED, LEAST_PROBED, MOST_PROBED = 24, 8, 24
WARY_PROBED = 24
"""Once a run has escalated."""


def report_on(measurement: Measurement, side: Side) -> Report:
    """What fires on this side, as things stand after the escalations so far."""
    tensor, referee = measurement.referee.scorer.tensor, measurement.referee
    reference = tensor(np.sort(_opponents(measurement, side)))
    worst = {group: tensor(selection(measurement.worst(group))) for group in side}
    room = {group: rank(reference, worst[group]) - _least_rank(measurement, group, reference) for group in side}
    if all(each.mean() <= SETTLED for each in room.values()):
        return Report([])

    standing = {group: np.flatnonzero((each > SETTLED).cpu().numpy()) for group, each in room.items()}
    total, count = sum(map(len, worst.values())), sum(map(len, standing.values()))
    usual = min(max(total // IMAGES_PER_PROBED, LEAST_PROBED), MOST_PROBED)
    share = (WARY_PROBED if measurement.escalations(side) else usual) / count
    chosen = {group: rows[: math.ceil(share * len(rows))] for group, rows in standing.items() if len(rows)}
    searches = [measurement.search(group, "checks", rows) for group, rows in chosen.items()]
    search = replace(
        searches[0],
        images=torch.cat([each.images for each in searches]),
        seeds=[seed for each in searches for seed in each.seeds],
        keys=(),
        floor=None,
        start=tensor(np.concatenate([measurement.worst_images(group, rows) for group, rows in chosen.items()])),
    )
    columns = [measurement.columns(group) for group in side]
    return Checks(
        search,
        scores=torch.cat([worst[group][rows] for group, rows in chosen.items()]),
        reference=reference,
        weight=count / total,
        slack=3 * referee.scorer.noise / math.sqrt(referee.draws),
        tried={name: tensor(np.concatenate([selection(each[name]) for each in columns])) for name in columns[0]},
    ).report()


def _opponents(measurement: Measurement, side: Side) -> Array:
    """The scores that this side's are ranked against, as its searches see scores."""
    if ATTACKED_ID not in side:
        return measurement.id_scores
    columns = [(measurement.columns(group)[CLEAN], measurement.worst(group)) for group in measurement.ood_names]
    return -np.concatenate([column["score"] for pair in columns for column in pair])


def _least_rank(measurement: Measurement, group: str, reference: Tensor) -> Tensor | float:
    if (bounds := measurement.bounds(group)) is None:
        return 0
    return rank(reference, measurement.referee.scorer.tensor((-1 if group == ATTACKED_ID else 1) * bounds["score"]))
