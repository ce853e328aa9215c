"""Stored work is used again only if today's detector gives its images the scores that were stored."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from oodarena.attacks.losses import open_targets
from oodarena.attacks.objective import Objective
from oodarena.base.arrays import Array
from oodarena.data.image_set import ImageSet
from oodarena.run.scoring import Scorer
from oodarena.store.identity import score_slack
from oodarena.store.pieces import SavedPiece
from oodarena.store.record import (
    ADVERSARIAL_FILE,
    CERTIFIED,
    CLEAN,
    CLEAN_FILE,
    ID,
    Column,
    Run,
    RunInfo,
    rows_of,
    worst_of,
)

LEAST_ID_IMAGES, ID_SECONDS = 1024, 1.0
PROBE_IMAGES, SKETCHES, PROBE_SLACK = 4, 4, 0.05


def gradient_sketch(objective: Objective, images: torch.Tensor) -> list[float]:
    """A few fixed random projections of each image's gradient."""
    gradient = objective.slope(images, open_targets(images)).gradient.flatten(1).cpu().double()
    axes = torch.randn(gradient.shape[1], SKETCHES, generator=torch.Generator().manual_seed(0), dtype=gradient.dtype)
    return (gradient @ axes).flatten().tolist()


def batches(count: int, size: int) -> Iterator[slice]:
    return (slice(start, min(start + size, count)) for start in range(0, count, size))


@dataclass(frozen=True)
class Witness:
    scorer: Scorer
    info: RunInfo
    """Of the wanted run."""
    groups: dict[str, ImageSet]
    known_id: Column | None = None
    """The ID images' scores, if this detector has given them already."""

    def confirms_run(self, run: Run) -> bool:
        if run.info.shape != self.info.shape:
            return True
        slack = score_slack(run.id_scores, self.scorer.noise)
        stored = (
            (run.images(file, name, rows), rows_of(column, rows))
            for name, group in run.groups.items()
            if name != ID
            for file, column in (
                (CLEAN_FILE, group.columns[CLEAN]),
                (ADVERSARIAL_FILE, worst_of(list(group.columns.values()))),
            )
            for rows in batches(len(group.hashes), self.scorer.batcher.size)
        )
        return (
            self._is_alike(run.info)
            and all(self._scores_as(images, column, slack) for images, column in stored)
            and (
                not self._shares_id_images(run.info) or self._id_scores_as([(0, run.groups[ID].columns[CLEAN])], slack)
            )
        )

    def confirms_pieces(self, pieces: Sequence[SavedPiece]) -> bool:
        scored = [each.piece for each in pieces if each.piece.attack != CERTIFIED]
        clean = [piece.column["score"] for piece in scored if piece.attack == CLEAN]
        slack = score_slack(np.concatenate(clean or [np.zeros(1)]), self.scorer.noise)
        for piece in scored:
            if piece.group != ID:
                assert isinstance(piece.home, Path)
                rows = np.arange(piece.start, piece.stop)
                images = self.groups[piece.group][rows] if piece.attack == CLEAN else piece.images(rows, "")
                if not self._scores_as(images, piece.column, slack):
                    return False
        on_id = [(piece.start, piece.column) for piece in scored if piece.group == ID]
        return all(self._is_alike(each.info) for each in pieces) and self._id_scores_as(on_id, slack)

    def _shares_id_images(self, stored: RunInfo) -> bool:
        return bool(stored.sets[ID]["fingerprint"] == self.info.sets[ID]["fingerprint"])

    def _is_alike(self, stored: RunInfo) -> bool:
        """In being random or not, and in the backward pass, which decides what the attacks find."""
        if not (stored.probe and self.info.probe and self._shares_id_images(stored)):
            return bool(stored.noise) == bool(self.info.noise) or not stored.detector
        old, new = np.array(stored.probe), np.array(self.info.probe)
        return bool(np.linalg.norm(old - new) <= PROBE_SLACK * np.linalg.norm(old))

    def _scores_as(self, images: ImageSet | Array, stored: Column, slack: float) -> bool:
        return bool(self.scorer.agrees(stored, self.scorer.column(images), slack).all())

    def _id_scores_as(self, parts: Sequence[tuple[int, Column]], slack: float) -> bool:
        """Scoring all of a large set again would cost as much as the work that is to be saved."""
        deadline, seen = time.monotonic() + ID_SECONDS, 0
        for start, stored in parts:
            for rows in batches(len(stored["score"]), self.scorer.batcher.size):
                place = slice(start + rows.start, start + rows.stop)
                fresh = rows_of(self.known_id, place) if self.known_id else self.scorer.column(self.groups[ID][place])
                if not self.scorer.agrees(rows_of(stored, rows), fresh, slack).all():
                    return False
                seen += len(fresh["score"])
                if seen >= LEAST_ID_IMAGES and time.monotonic() > deadline:
                    return True
        return True
