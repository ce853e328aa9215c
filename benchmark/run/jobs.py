"""The jobs for one detector that has passed its preflight: one for each radius."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from oodarena.attacks.entry import Attack
from oodarena.attacks.masking.straight_through import WithoutGradient
from oodarena.attacks.objective import Objective
from oodarena.attacks.registry import ATTACKS, COMPANIONS, THREATS
from oodarena.attacks.scenario import Scenario, scenario
from oodarena.attacks.threats import Threat, ball
from oodarena.base.errors import require
from oodarena.base.files import file_name
from oodarena.base.hardware import describe_device
from oodarena.base.versions import library_versions
from oodarena.base.workers import Workers
from oodarena.data.image_set import ImageSet
from oodarena.detectors.methods import METHODS
from oodarena.run.battery import Lineup, require_free_name
from oodarena.run.certification import VERSION as BOUNDS_VERSION
from oodarena.run.certification import Certification
from oodarena.run.clock import Clock
from oodarena.run.evidence import PROBE_IMAGES, Witness, batches, gradient_sketch
from oodarena.run.imported import imported_attack
from oodarena.run.inputs import Inputs
from oodarena.run.job import Job, Place
from oodarena.run.measurement import Bench, Bounds
from oodarena.run.preflight import Preflight
from oodarena.run.referee import Referee, searches_in_bfloat16
from oodarena.run.request import Challenge, Destination, Machine
from oodarena.run.scoring import Scorer, labelled_part
from oodarena.stats.units import units_of
from oodarena.store.identity import radius_tag
from oodarena.store.record import (
    ATTACKED_ID,
    AUTOATTACK,
    CERTIFIED,
    ID,
    ID_ATTACK,
    ROBUST_ID,
    Column,
    Run,
    RunInfo,
)


@dataclass
class Subject:
    """A detector, ready to be measured on some images."""

    scorer: Scorer
    inputs: Inputs
    checked: Preflight
    id_column: Column | None = None
    """Its clean scores on the ID images, once it has given or confirmed them."""

    @cached_property
    def certification(self) -> Certification:
        scorer = self.scorer
        return Certification(scorer.detector, scorer.tensor(self.inputs.id[:PROBE_IMAGES]), scorer.batcher)

    @cached_property
    def probe(self) -> list[float]:
        scorer, forward = self.scorer, self.scorer.detector.forward
        objective = Objective(
            forward if self.checked.differentiable else WithoutGradient(forward), batcher=scorer.batcher
        )
        return [] if scorer.noise else gradient_sketch(objective, scorer.tensor(self.inputs.id[:PROBE_IMAGES]))


@dataclass(frozen=True)
class Naming:
    label: str
    options: dict[str, Any]
    """How to load the detector again."""
    among_scores: bool


@dataclass(frozen=True)
class Series:
    subject: Subject
    naming: Naming
    challenge: Challenge
    battery: dict[str, Attack]
    destination: Destination
    machine: Machine
    workers: Workers
    quiet: bool

    def check(self) -> None:
        """Whatever can be refused is, before any attack."""
        detector, challenge = self.subject.scorer.detector, self.challenge
        has_labels = detector.classes > 1 and self.subject.inputs.id.is_labelled
        require(has_labels or not challenge.robust_accuracy, "--robust-accuracy needs logits and labelled ID images")
        if self.destination.threshold is not None:
            units_of(detector.score).require_threshold(self.destination.threshold)
        for name, images in self._groups(challenge.n).items():
            require(
                not challenge.quantize or name == ID or _is_8_bit(images),
                f"--quantize needs 8-bit images, and those of {name} have finer values; give them as bytes",
            )
        _ = self._lineup, self._is_certified and self.subject.certification

    def job(self, eps: float, smaller: Run | None = None, clock: Clock | None = None) -> Job:
        subject, challenge, machine = self.subject, self.challenge, self.machine
        # Under a time limit, a larger radius cannot have more images than the run that it starts from.
        n = max(entry["n"] for name, entry in smaller.info.sets.items() if name != ID) if smaller else challenge.n
        groups, threat = self._groups(n), self._threat(eps)
        referee = Referee(
            subject.scorer,
            self._scenario(eps),
            challenge.budget,
            challenge.seed,
            machine.precision,
            subject.checked.differentiable,
            machine.compile,
        )
        bench = Bench(referee, self._lineup, self._bounds(threat), self.workers, self.quiet, clock or Clock(), smaller)
        info = self._info(eps, groups)
        witness = Witness(subject.scorer, info, groups, subject.id_column)
        return Job(info, groups, self._place(eps), bench, witness, subject.checked.seconds_per_gradient)

    def _threat(self, eps: float) -> Threat:
        return ball(self.challenge.norm, eps, self.challenge.quantize)

    def _scenario(self, eps: float) -> Scenario:
        return scenario(self.challenge.threat, self._threat(eps), self.challenge.seed)

    def _groups(self, n: int | None) -> dict[str, ImageSet]:
        inputs, challenge = self.subject.inputs, self.challenge
        wholes = inputs.ood | ({ATTACKED_ID: inputs.id} if challenge.attack_id else {})
        wholes |= {ROBUST_ID: labelled_part(inputs.id)} if challenge.robust_accuracy else {}
        return {ID: inputs.id, **{name: images[:n] for name, images in wholes.items()}}

    @cached_property
    def _lineup(self) -> Lineup:
        detector, challenge = self.subject.scorer.detector, self.challenge
        for_msp = detector.classes > 1 and detector.score != "msp"
        on_ood = self._scenario(challenge.radii[0]).attacks(self.battery, for_msp)
        for name, source in sorted(challenge.adversarial.items()):
            require_free_name(name, on_ood, "--adversarial")
            threat = self._threat(challenge.radii[0])
            on_ood[name] = imported_attack(name, source, self.subject.inputs.ood, challenge.n, threat)
        return Lineup(
            on_ood,
            {ID_ATTACK: ATTACKS[ID_ATTACK]} if challenge.attack_id else {},
            {AUTOATTACK: COMPANIONS[AUTOATTACK]} if challenge.robust_accuracy else {},
        )

    @property
    def _is_certified(self) -> bool:
        method, asked = METHODS.get(self.subject.scorer.detector.name), self.challenge.certify
        return bool(method and method.certified) if asked is None else asked

    def _bounds(self, threat: Threat) -> Bounds | None:
        if not self._is_certified:
            return None
        certification, tensor = self.subject.certification, self.subject.scorer.tensor
        return lambda images, id_scores, upper: certification.bounds(tensor(images), threat, id_scores, upper)

    def _place(self, eps: float) -> Place:
        destination, naming = self.destination, self.naming
        radius = [radius_tag(eps)] * (len(self.challenge.radii) > 1)
        if destination.out is None:
            suite = file_name(self.subject.inputs.suite.name)
            return Place(
                Path(destination.home, suite, "-".join([file_name(naming.label), *radius])),
                False,
                destination.overwrite,
            )
        score = [file_name(self.subject.scorer.detector.score)] * naming.among_scores
        below = [*score, *(tag.replace("eps", "eps-") for tag in radius)]
        return Place(destination.out.joinpath(*below), True, destination.overwrite)

    def _info(self, eps: float, groups: dict[str, ImageSet]) -> RunInfo:
        scorer, inputs, challenge = self.subject.scorer, self.subject.inputs, self.challenge
        detector, attacks = scorer.detector, self._lineup.everything
        versions = {name: attack.version for name, attack in attacks.items()}
        paper = METHODS[detector.name].paper if detector.name in METHODS else ""
        return RunInfo(
            detector=detector.name,
            label=self.naming.label,
            score=detector.score,
            suite=inputs.suite.name,
            norm=challenge.norm,
            eps=eps,
            attacks=list(self.battery) if THREATS[challenge.threat].has_radius else [challenge.threat],
            budget=challenge.budget if any(attack.thorough for attack in attacks.values()) else None,
            seed=challenge.seed,
            shape=list(inputs.id.shape),
            classes=detector.classes,
            sets={name: inputs.describe(name, len(images)) for name, images in groups.items()},
            fingerprints=detector.identity,
            attack_versions=versions | ({CERTIFIED: BOUNDS_VERSION} if self._is_certified else {}),
            threat=challenge.threat,
            quantize=challenge.quantize,
            smaller_radii=[radius for radius in challenge.radii if radius < eps],
            reduced=[
                name
                for name, each in attacks.items()
                if searches_in_bfloat16(each, self.machine.precision, scorer.device)
            ],
            id_labels=inputs.id.labelled_fingerprint,
            probe=self.subject.probe,
            threshold=self.destination.threshold,
            options=self.naming.options,
            about=detector.about | ({"paper": paper} if paper else {}),
            family=detector.family,
            noise=scorer.noise,
            notes=[*detector.notes, *(f"run with --force although {doubt}" for doubt in self.subject.checked.waived)],
            device=describe_device(scorer.device),
            versions=library_versions(),
        )


def _is_8_bit(images: ImageSet) -> bool:
    levels = (255 * images[rows].pixels() for rows in batches(len(images), 256))
    return all(np.abs(batch - np.rint(batch)).max() < 1e-3 for batch in levels)
