"""One detector at one radius on one sample: does the missing pieces of work, shared out among the workers."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from torch import Tensor

from oodarena.attacks.entry import Attack
from oodarena.attacks.masking.registry import ESCALATIONS
from oodarena.attacks.objective import Worst
from oodarena.attacks.search import Search
from oodarena.base.arrays import Array
from oodarena.base.errors import InputError, OurFault, require
from oodarena.base.files import derived_seed
from oodarena.base.hardware import seeded
from oodarena.base.progress import progress_bar
from oodarena.base.workers import Workers
from oodarena.data.image_set import ImageSet
from oodarena.run.battery import Lineup
from oodarena.run.clock import Clock
from oodarena.run.referee import Referee
from oodarena.store.ledger import Ledger
from oodarena.store.pieces import Piece
from oodarena.store.record import (
    ADVERSARIAL_FILE,
    ATTACKED_ID,
    CARRIED,
    CERTIFIED,
    CLEAN,
    ID,
    ID_GROUPS,
    ROBUST_ID,
    Column,
    Run,
    rows_of,
    worst_of,
)

CLEAN_BATCHES_PER_PIECE, MOST_BATCHES_PER_PIECE, VALUES_PER_PIECE = 16, 4, 1 << 21
BAR_FORMAT = "{desc}: {percentage:3.0f}%|{bar}| {elapsed} gone, {remaining} left"

Task = tuple[str, str]
"""A group and an attack."""
Side = tuple[str, ...]
"""The groups that one verdict covers."""
Bounds = Callable[[ImageSet, Array, bool], Column]
"""From images, the sorted ID scores and whether to bound from above."""
Save = Callable[[dict[str, object], Column, Array | None], Piece]


@dataclass(frozen=True)
class Bench:
    """What stays the same while a sample grows."""

    referee: Referee
    lineup: Lineup
    bounds: Bounds | None
    workers: Workers
    quiet: bool
    clock: Clock = field(default_factory=Clock)
    smaller: Run | None = None
    """The run at the next smaller radius."""
    save: Save | None = None
    """Where pieces go, once the run has a folder."""


@dataclass
class Measurement:
    bench: Bench
    groups: dict[str, ImageSet]
    ledger: Ledger
    escalated: dict[str, list[str]] = field(default_factory=dict)
    """For each group."""

    @property
    def referee(self) -> Referee:
        return self.bench.referee

    @property
    def workers(self) -> Workers:
        return self.bench.workers

    @property
    def ood_names(self) -> Side:
        return tuple(name for name in self.groups if name not in ID_GROUPS)

    @property
    def sides(self) -> list[Side]:
        """Those that a thorough attack has run on, and that can therefore be judged."""
        sides = [self.ood_names, *[(ATTACKED_ID,)] * (ATTACKED_ID in self.groups)]
        return [side for side in sides if any(attack.thorough for attack in self._asked_of(side[0]).values())]

    @cached_property
    def id_scores(self) -> Array:
        """In rising order."""
        return np.sort(self.ledger.column(ID, CLEAN)["score"])

    def escalations(self, side: Side) -> list[str]:
        return self.escalated.get(side[0], [])

    def escalate(self, side: Side, attack: str) -> None:
        self.escalated |= {group: [*self.escalations(side), attack] for group in side}
        self.complete(self.tasks(), attack)

    def attacks_on(self, group: str) -> list[str]:
        carried = [CARRIED] * bool(self.bench.smaller and group != ID)
        return [CLEAN, *self._asked_of(group), *carried, *self.escalated.get(group, ())]

    def columns(self, group: str) -> dict[str, Column]:
        return {attack: self.ledger.column(group, attack) for attack in self.attacks_on(group)}

    def bounds(self, group: str) -> Column | None:
        return self.ledger.column(group, CERTIFIED) if self._is_bounded(group) else None

    def worst(self, group: str) -> Column:
        return worst_of(list(self.columns(group).values()))

    def worst_images(self, group: str, rows: Array) -> Array:
        return next(self.images(group, ADVERSARIAL_FILE, [rows]))

    def images(self, group: str, file: str, batches: Sequence[Array]) -> Iterator[Array]:
        with_pixels = ((rows, self.groups[group][rows].pixels()) for rows in batches)
        return self.ledger.images(group, self.attacks_on(group), file, with_pixels)

    def search(self, group: str, purpose: str, rows: slice | Array) -> Search:
        """An attack's view of some images, or a check's if `purpose` names no attack."""
        attack, tensor = self._entry(purpose), self.referee.scorer.tensor
        search = self.referee.search(group, purpose, attack, self.groups[group][rows], self.ledger.column(ID, CLEAN))
        if (bounds := self.bounds(group)) and not (attack and attack.gives != "score"):
            search = replace(search, floor=tensor((-1 if group == ATTACKED_ID else 1) * bounds["score"][rows]))
        if attack is None and (origins := self._origins(group, rows)) is not None:
            search = replace(search, images=self.referee.scenario.centres(search.images, search.keys, origins))
        if self.bench.smaller:
            search = replace(search, start=tensor(self.bench.smaller.images(ADVERSARIAL_FILE, group, rows)))
        return search

    def tasks(self) -> list[Task]:
        """Attack by attack, so that the cheap and strong `race` is the first to be finished."""
        tasks = [(group, attack) for group in self.groups for attack in self.attacks_on(group)]
        tasks += [(group, CERTIFIED) for group in self.groups if self._is_bounded(group)]
        order = [CLEAN, CERTIFIED, *self.bench.lineup.everything, CARRIED, *ESCALATIONS]
        return sorted(tasks, key=lambda task: order.index(task[1]))

    def passes_left(self, tasks: Sequence[Task]) -> tuple[int, int]:
        """The gradients to expect, and the clean images to score."""
        missing = self._missing(tasks)
        unscored = sum(len(rows) for _, attack, rows in missing if attack == CLEAN)
        return sum(self._passes(attack) * len(rows) for _, attack, rows in missing), unscored

    def complete_all(self) -> None:
        """In stages, since attacks need every worker's clean scores and bounds."""
        for stage, title in ((CLEAN, "scoring"), (CERTIFIED, "certifying")):
            self.complete([task for task in self.tasks() if task[1] == stage], title)
        self.complete(self.tasks(), "attacking")
        self.require_within_bounds()

    def complete(self, tasks: Sequence[Task], title: str) -> None:
        mine = self._missing(tasks)[self.workers.rank :: self.workers.count]
        total = sum(max(self._passes(attack), 1) * len(rows) for _, attack, rows in mine)
        pieces, planned, meter, clock = [], 0, self.referee.meter, self.bench.clock
        errors: list[InputError] = []
        silent = self.bench.quiet or not mine
        with progress_bar(title, total, silent, bar_format=BAR_FORMAT, leave=False, smoothing=0) as bar:

            def advance(count: int) -> None:
                clock.check()
                bar.update(min(count, planned - bar.n))

            meter.listener = advance
            try:
                for group, attack, rows in mine:
                    planned += max(self._passes(attack), 1) * len(rows)
                    clock.check()
                    pieces.append(self._piece(group, attack, rows))
                    bar.update(planned - bar.n)
            except InputError as error:  # The workers must learn of it together.
                errors.append(error)
            finally:
                meter.listener = None
        self.ledger.add(self.workers.gather(pieces))
        for first in self.workers.gather(errors):
            raise first

    def require_within_bounds(self) -> None:
        for group in filter(self._is_bounded, self.groups):
            bounds, sign = self.ledger.column(group, CERTIFIED), -1 if group == ATTACKED_ID else 1
            beyond = np.any([sign * each["score"] < sign * bounds["score"] for each in self.columns(group).values()], 0)
            if beyond.any():
                raise OurFault(f"in {group}, attacks took {beyond.sum()} score(s) beyond their certified bounds")

    def _asked_of(self, group: str) -> dict[str, Attack]:
        lineup = self.bench.lineup
        return {ID: {}, ATTACKED_ID: lineup.on_id, ROBUST_ID: lineup.on_labels}.get(group, lineup.on_ood)

    def _origins(self, group: str, rows: slice | Array) -> Tensor | None:
        """Of the worst cases before any escalation."""
        if "origin" not in self.ledger.column(group, CLEAN):
            return None
        asked = [self.ledger.column(group, attack) for attack in (CLEAN, *self._asked_of(group))]
        return self.referee.scorer.tensor(worst_of(asked)["origin"][rows].astype(np.int64))

    def _is_bounded(self, group: str) -> bool:
        return self.bench.bounds is not None and group not in (ID, ROBUST_ID)

    def _entry(self, attack: str) -> Attack | None:
        return (ESCALATIONS | self.bench.lineup.everything).get(attack)

    @cached_property
    def _batch_size(self) -> int:
        """Fixed at the start, so that pieces stay the same when the model's batches shrink."""
        return self.workers.share(lambda: self.referee.scorer.batcher.size)

    def _missing(self, tasks: Sequence[Task]) -> list[tuple[str, str, range]]:
        return [
            (group, attack, rows)
            for group, attack in tasks
            for rows in self.ledger.missing(group, attack, self._piece_size(attack))
        ]

    def _piece_size(self, attack: str) -> int:
        """An attack that drops images as it goes needs several batches of small ones to keep its later rounds full."""
        entry, fitting = self._entry(attack), VALUES_PER_PIECE // (self._batch_size * math.prod(self.groups[ID].shape))
        if entry and entry.thorough and self.workers.count == 1:
            return self._batch_size * min(max(fitting, 1), MOST_BATCHES_PER_PIECE)
        return self._batch_size * (CLEAN_BATCHES_PER_PIECE if attack == CLEAN else 1)

    def _passes(self, attack: str) -> int:
        entry, referee = self._entry(attack), self.referee
        return entry.cost.planned(referee.scorer.detector.classes, referee.budget) if entry and referee.can_move else 0

    def _piece(self, group: str, attack: str, rows: range) -> Piece:
        referee, span, began = self.referee, slice(rows.start, rows.stop), time.perf_counter()
        images, found = self.groups[group][span], None
        with seeded(derived_seed(referee.seed, group, attack, rows.start), referee.scorer.device):
            if attack == CLEAN:
                column = self._clean(group, images)
            elif attack == CERTIFIED:
                column = self._bounded(group, span)
            else:
                column, found = self._attacked(group, attack, span)
        place = {"group": group, "attack": attack, "start": rows.start, "stop": rows.stop}
        assert self.bench.save
        return self.bench.save({**place, "seconds": time.perf_counter() - began}, column, found)

    def _clean(self, group: str, images: ImageSet) -> Column:
        column = self.referee.column(group, images, images.labels if self.groups[ID].is_labelled else None)
        require(not np.isnan(column["score"]).any(), f"the detector's score is NaN on a clean image of the set {group}")
        return column

    def _bounded(self, group: str, span: slice) -> Column:
        assert self.bench.bounds
        if self.referee.threat.eps:
            return self.bench.bounds(self.groups[group][span], self.id_scores, group == ATTACKED_ID)
        clean = rows_of(self.ledger.column(group, CLEAN), span)
        return {name: clean[name] for name in ("score", "msp") if name in clean}

    def _attacked(self, group: str, name: str, span: slice) -> tuple[Column, Array]:
        referee, attack, before = self.referee, self._entry(name), self.referee.meter.gradients
        search = self.search(group, name, span)
        worst = Worst.before_search(search.images if search.start is None else search.start)
        if attack and referee.can_move:
            is_escalation = name not in self.bench.lineup.everything
            worst = search.run(
                referee.scenario.escalation(attack, self._origins(group, span)) if is_escalation else attack
            )
        shares = np.ones(len(search.images)) if worst.spent is None else worst.spent.cpu().double().numpy()
        spent = (referee.meter.gradients - before) * shares / max(shares.sum(), 1e-30)
        clean = rows_of(self.ledger.column(group, CLEAN), span)
        column, kept = referee.judged(group, name, attack, self.groups[group][span], worst, clean)
        return column | {"gradients": spent.astype(np.float32)}, kept
