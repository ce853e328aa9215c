"""One run from its description to its folder: claims a place, does what is missing, and finishes."""

import sys
import uuid
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np

from oodarena.attacks.registry import THREATS
from oodarena.base.arrays import Array
from oodarena.base.progress import duration
from oodarena.data.image_set import ImageSet
from oodarena.run.clock import OutOfTime
from oodarena.run.evidence import Witness, batches
from oodarena.run.measurement import Bench, Measurement
from oodarena.run.trust import judge
from oodarena.stats.fooled import fooled_csv
from oodarena.store.claims import Claim, claim_by_label, claim_chosen
from oodarena.store.folder import finish, remove_work
from oodarena.store.identity import Identity
from oodarena.store.ledger import Ledger
from oodarena.store.pieces import Piece, piece_files, save_piece
from oodarena.store.record import (
    ADVERSARIAL_FILE,
    CERTIFIED,
    CLEAN,
    CLEAN_FILE,
    CONFIDENT_FILE,
    ID,
    ID_GROUPS,
    Group,
    Run,
    RunInfo,
    Trust,
)

LONG_PLAN_SECONDS = 300
CUT_SHORT = "a check fired on more images, and the time limit left no room to answer it"


@dataclass(frozen=True)
class Place:
    folder: Path
    is_chosen: bool
    """By the user, and not by the label."""
    overwrite: bool


@dataclass(frozen=True)
class Job:
    info: RunInfo
    groups: dict[str, ImageSet]
    place: Place
    bench: Bench
    witness: Witness
    seconds_per_gradient: float

    def run(self) -> Run:
        workers, place = self.bench.workers, self.place
        with ExitStack() as held:
            claiming = claim_chosen if place.is_chosen else claim_by_label
            claim = workers.share(lambda: claiming(place.folder, self.info, place.overwrite, self.witness, held))
            earlier = claim.earlier
            if earlier and Identity.of(earlier.info).covers(Identity.of(self.info)):
                self._say(f"Already measured, in {claim.folder}.")
                return workers.share(lambda: self._repeated(claim, earlier))
            measurement, trust = self._grown(claim)
            run = workers.share(lambda: self._finish(claim, measurement, trust))
            self._say(f"Saved in {run.folder}.")
            return run

    def seconds_left(self, pieces: Iterable[Piece] = ()) -> float:
        measurement = self._measurement(self.bench, None, pieces, {})
        return self._seconds(*measurement.passes_left(measurement.tasks()))

    def _say(self, message: str) -> None:
        if not self.bench.quiet:
            print(message, file=sys.stderr, flush=True)

    def _seconds(self, gradients: int, unscored: int) -> float:
        return (gradients + unscored / 2) * self.seconds_per_gradient / self.bench.workers.count

    def _measurement(
        self, bench: Bench, n: int | None, pieces: Iterable[Piece], escalated: dict[str, list[str]]
    ) -> Measurement:
        groups = {name: images if name == ID else images[:n] for name, images in self.groups.items()}
        ledger = Ledger({name: len(images) for name, images in groups.items()}, pieces)
        return Measurement(bench, groups, ledger, dict(escalated))

    def _escalated(self, earlier: Run | None) -> dict[str, list[str]]:
        """A run that is being extended keeps its escalations, on new OOD sets too."""
        if earlier is None:
            return {}
        some_ood = next(iter(earlier.ood.values()))
        like = {name: earlier.groups.get(name, None if name in ID_GROUPS else some_ood) for name in self.groups}
        escalations = earlier.info.trust.escalations
        return {name: [each for each in group.columns if each in escalations] for name, group in like.items() if group}

    def _repeated(self, claim: Claim, earlier: Run) -> Run:
        old, new = earlier.info, self.info
        if earlier.folder != claim.folder or (old.label, old.suite, old.threshold) != (
            new.label,
            new.suite,
            new.threshold,
        ):
            return self._finish(
                claim, self._measurement(self.bench, None, claim.pieces, self._escalated(earlier)), old.trust
            )
        claim.make_way()
        claim.tidy(old)
        return earlier

    def _grown(self, claim: Claim) -> tuple[Measurement, Trust]:
        """The whole sample at once or, under a time limit, the largest that was finished."""
        bench = replace(self.bench, save=partial(save_piece, claim.folder, self.info, claim.replaces))
        earlier, pieces, best = claim.earlier, claim.pieces, None
        trust, escalated = earlier.info.trust if earlier else Trust(), self._escalated(earlier)
        done = max(len(group.hashes) for name, group in earlier.groups.items() if name != ID) if earlier else 0
        sizes = bench.clock.sample_sizes(done, max(len(each) for name, each in self.groups.items() if name != ID))
        if bench.clock.limit == np.inf:
            self._say(self._plan(self._measurement(bench, None, pieces, escalated), bool(pieces)))
        else:  # The ID images are scored first, or their time would count as that of the first sample.
            scoring = self._measurement(bench, 0, pieces, {})
            scoring.complete([(ID, CLEAN)], "scoring")
            pieces = [*pieces, *scoring.ledger.pieces]
        while n := bench.workers.share(lambda: next(sizes, None)):
            measurement = self._measurement(bench, n, pieces, escalated)
            try:
                measurement.complete_all()
                trust = (
                    judge(measurement, trust, self._say) if THREATS[self.info.threat].has_radius else Trust("trusted")
                )
            except OutOfTime:
                if best is None:
                    raise
                if measurement.escalated != escalated:
                    trust = replace(trust, verdict="untrusted", unresolved=[*trust.unresolved, CUT_SHORT])
                break
            measurement.require_within_bounds()
            best, pieces, escalated = measurement, [*pieces, *measurement.ledger.pieces], measurement.escalated
        assert best
        return best, trust

    def _plan(self, measurement: Measurement, resumes: bool) -> str:
        tasks = measurement.tasks()
        gradients, unscored = measurement.passes_left(tasks)
        images = sum(len(measurement.groups[name]) for name in measurement.ood_names)
        plan = (
            f"{'Resuming. Left' if resumes else 'Plan'}: {images:,} OOD images, about {gradients:,} gradients and "
            f"{duration(seconds := self._seconds(gradients, unscored))} on {self.info.device}."
        )
        lineup = self.bench.lineup.everything
        fast, _ = measurement.passes_left([task for task in tasks if task[1] in lineup and lineup[task[1]].thorough])
        if seconds > LONG_PLAN_SECONDS and 0 < 2 * fast < gradients:
            plan += f" --attacks fast would take about {duration(self._seconds(fast, unscored))}."
        return plan

    def _finish(self, claim: Claim, measurement: Measurement, trust: Trust) -> Run:
        ledger, groups, seconds = measurement.ledger, {}, dict[str, float]()
        for name, images in measurement.groups.items():
            names = None if name == ID else images.names
            groups[name] = Group(
                images.hashes, measurement.columns(name), measurement.bounds(name), names, name not in ID_GROUPS
            )
            for attack in (*groups[name].columns, *[CERTIFIED] * bool(groups[name].bounds)):
                seconds[attack] = seconds.get(attack, 0) + sum(piece.seconds for piece in ledger.done(name, attack))
        info = replace(
            self.info,
            sets={name: entry | {"n": len(groups[name].hashes)} for name, entry in self.info.sets.items()},
            lineage=claim.earlier.info.lineage if claim.earlier else uuid.uuid4().hex,
            trust=replace(trust, escalations=list(dict.fromkeys(chain(*measurement.escalated.values())))),
            seconds=seconds,
        )
        fooled = fooled_csv(Run(info, groups, claim.folder))
        run = finish(claim.folder, info, groups, _stored_images(measurement), fooled, claim.make_way)
        claim.tidy(run.info)
        if self.bench.clock.limit < np.inf:  # What was begun beyond the sample is no job of the user's.
            remove_work(claim.folder, piece_files(claim.folder))
        return run


def _stored_images(measurement: Measurement) -> dict[str, Iterable[Array]]:
    ledger, size = measurement.ledger, measurement.referee.scorer.batcher.size
    sampled = {name: images for name, images in measurement.groups.items() if name != ID}
    rows = {
        name: [np.arange(len(images))[span] for span in batches(len(images), size)] for name, images in sampled.items()
    }

    def found(file: str) -> Iterable[Array]:
        return (batch for name in sampled for batch in measurement.images(name, file, rows[name]))

    def holders(file: str) -> Array:
        return np.concatenate([ledger.holders(name, measurement.attacks_on(name), file) for name in sampled])

    stored = {
        CLEAN_FILE: (images[batch].pixels() for name, images in sampled.items() for batch in rows[name]),
        ADVERSARIAL_FILE: found(ADVERSARIAL_FILE),
    }
    is_apart = (holders(CONFIDENT_FILE) != holders(ADVERSARIAL_FILE)).any()
    return stored | ({CONFIDENT_FILE: found(CONFIDENT_FILE)} if is_apart else {})
