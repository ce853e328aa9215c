"""One detector at one radius: does the missing pieces of work, shared out among the workers."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from torch import Tensor

from oodarena.attacks.entry import Attack
from oodarena.attacks.masking.registry import ESCALATIONS
from oodarena.attacks.registry import ATTACKS
from oodarena.base.arrays import Array
from oodarena.base.errors import require
from oodarena.base.files import derived_seed
from oodarena.base.hardware import Workers, seeded
from oodarena.base.progress import progress_bar
from oodarena.data.image_set import ImageSet
from oodarena.run.referee import Referee
from oodarena.store.folder import finish, stamp
from oodarena.store.ledger import Ledger, Piece, save_piece
from oodarena.store.record import (
    ADVERSARIAL_FILE,
    ATTACKED_ID,
    AUTOATTACK,
    CARRIED,
    CLEAN,
    CLEAN_FILE,
    ID,
    ID_GROUPS,
    ROBUST_ID,
    UNFINISHED_FOLDER,
    Column,
    Group,
    Run,
    Trust,
    worst_of,
)

CLEAN_BATCHES_PER_PIECE = 16
AUTOATTACK_PASSES = 2000
BAR_FORMAT = "{desc}: {percentage:3.0f}%|{bar}| {elapsed} gone, {remaining} left"

Task = tuple[str, str]
"""A group and an attack."""


@dataclass
class Measurement:
    referee: Referee
    groups: dict[str, ImageSet]
    ledger: Ledger
    folder: Path
    workers: Workers
    quiet: bool
    smaller: Run | None = None
    """The run at the next smaller radius."""

    @property
    def ood_names(self) -> list[str]:
        return [name for name in self.groups if name not in ID_GROUPS]

    @cached_property
    def id_scores(self) -> Array:
        return np.sort(self.ledger.column(ID, CLEAN)["score"])

    def attacks_on(self, group: str, escalations: Sequence[str] = ()) -> list[str]:
        if group == ID:
            return [CLEAN]
        carried = [CARRIED] if self.smaller else []
        if group == ROBUST_ID:
            return [CLEAN, AUTOATTACK, *carried]
        return [CLEAN, *(["race"] if group == ATTACKED_ID else self.referee.info.attacks), *carried, *escalations]

    def tasks(self, escalations: Sequence[str] = ()) -> list[Task]:
        """Attack by attack, so that the cheap and strong `race` is the first to be finished."""
        order = [CLEAN, *ATTACKS, *escalations, CARRIED, AUTOATTACK]
        tasks = [(group, attack) for group in self.groups for attack in self.attacks_on(group, escalations)]
        return sorted(tasks, key=lambda task: order.index(task[1]))

    def planned_passes(self, tasks: Sequence[Task]) -> int:
        return sum(self._passes(attack) * len(rows) for _, attack, rows in self._missing(tasks))

    def complete(self, tasks: Sequence[Task], title: str) -> None:
        mine = self._missing(tasks)[self.workers.rank :: self.workers.count]
        total = sum(max(self._passes(attack), 1) * len(rows) for _, attack, rows in mine)
        pieces, meter = [], self.referee.meter
        with progress_bar(title, total, self.quiet or not mine, bar_format=BAR_FORMAT, leave=False, smoothing=0) as bar:
            planned = 0
            for group, attack, rows in mine:
                planned += max(self._passes(attack), 1) * len(rows)
                meter.listener = lambda count, end=planned: bar.update(min(count, end - bar.n))
                pieces.append(self._piece(group, attack, rows))
                bar.update(planned - bar.n)
        meter.listener = None
        self.ledger.add(self.workers.gather(pieces))

    def worst(self, group: str, escalations: Sequence[str]) -> Column:
        return worst_of([self.ledger.column(group, attack) for attack in self.attacks_on(group, escalations)])

    def worst_images(self, group: str, escalations: Sequence[str], batches: Sequence[Array]) -> Iterator[Array]:
        with_pixels = ((rows, self.groups[group][rows].pixels()) for rows in batches)
        return self.ledger.worst_images(group, self.attacks_on(group, escalations), with_pixels)

    def finish(self, trust: Trust) -> Run:
        groups, seconds = {}, dict[str, float]()
        for name, images in self.groups.items():
            attacks = self.attacks_on(name, trust.escalations)
            groups[name] = Group(images.hashes, {attack: self.ledger.column(name, attack) for attack in attacks})
            for attack in attacks:
                seconds[attack] = seconds.get(attack, 0) + sum(
                    piece.seconds for piece in self.ledger.done(name, attack)
                )
        size = self.referee.batcher.size
        batches = {
            name: np.split(np.arange(len(images)), range(size, len(images), size))
            for name, images in self.groups.items()
            if name != ID
        }
        stored = {
            CLEAN_FILE: (self.groups[name][rows].pixels() for name in batches for rows in batches[name]),
            ADVERSARIAL_FILE: (
                batch for name in batches for batch in self.worst_images(name, trust.escalations, batches[name])
            ),
        }
        return finish(self.folder, replace(self.referee.info, trust=trust, seconds=seconds), groups, dict(stored))

    @cached_property
    def _batch_size(self) -> int:
        """Fixed at the start, so that pieces stay the same when the model's batches shrink."""
        return self.workers.share(lambda: self.referee.batcher.size)

    def _missing(self, tasks: Sequence[Task]) -> list[tuple[str, str, range]]:
        return [
            (group, attack, rows)
            for group, attack in tasks
            for rows in self.ledger.missing(
                group, attack, self._batch_size * (CLEAN_BATCHES_PER_PIECE if attack == CLEAN else 1)
            )
        ]

    def _specification(self, attack: str) -> Attack:
        return ATTACKS[attack] if attack in (*self.referee.info.attacks, "race") else ESCALATIONS[attack]

    def _passes(self, attack: str) -> int:
        info = self.referee.info
        if attack in (CLEAN, CARRIED) or info.eps == 0:
            return 0
        return (
            AUTOATTACK_PASSES
            if attack == AUTOATTACK
            else self._specification(attack).cost.planned(info.classes, info.budget)
        )

    def _piece(self, group: str, attack: str, rows: range) -> Piece:
        referee, span = self.referee, slice(rows.start, rows.stop)
        images, began, spent = self.groups[group][span], time.perf_counter(), referee.meter.gradients
        with seeded(derived_seed(referee.info.seed, group, attack, rows.start), referee.device):
            if attack == CLEAN:
                column, found = self._clean(group, images), None
            else:
                column, found = referee.judged(
                    group, images, self._attacked(group, attack, span), self.ledger.rows(group, CLEAN, span)
                )
        column["gradients"] = np.full(len(images), (referee.meter.gradients - spent) / len(images), np.float32)
        header = {
            "group": group,
            "attack": attack,
            "start": rows.start,
            "stop": rows.stop,
            "seconds": time.perf_counter() - began,
        }
        return save_piece(self.folder / UNFINISHED_FOLDER, stamp(referee.info), header, column, found)

    def _clean(self, group: str, images: ImageSet) -> Column:
        referee = self.referee
        parts = referee.batcher.map(
            lambda rows: referee.column(group, referee.tensor(images[rows]), images.labels[rows], is_clean=True),
            len(images),
        )
        column = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        require(not np.isnan(column["score"]).any(), f"the detector's score is NaN on a clean image of the set {group}")
        return column

    def _attacked(self, group: str, attack: str, span: slice) -> Tensor:
        referee, images = self.referee, self.groups[group][span]
        search = referee.search(group, attack, images, self.id_scores)
        if self.smaller:
            search = replace(search, start=referee.tensor(self.smaller.images(ADVERSARIAL_FILE, group, span)))
        if attack == CARRIED or referee.info.eps == 0:
            return search.images if search.start is None else search.start
        if attack == AUTOATTACK:
            from oodarena.attacks.autoattack import misclassified

            return misclassified(replace(search, labels=referee.tensor(images.labels)))
        return search.run(self._specification(attack)).images
