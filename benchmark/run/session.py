"""From requests to finished runs: one for each detector, score and radius."""

import os
import sys
import time
from collections.abc import Callable, Hashable, Mapping
from contextlib import ExitStack, redirect_stdout, suppress
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar

import torch

from oodarena.attacks.objective import Batcher
from oodarena.base.errors import require_choice
from oodarena.base.files import derived_seed
from oodarena.base.hardware import PRECISIONS, choose_device, fitting_batch_size, full_float32, seeded
from oodarena.base.workers import joined_workers
from oodarena.detectors.detector import Detector
from oodarena.loading.choice import DetectorChoice
from oodarena.loading.known_code import remember_code
from oodarena.run.battery import chosen_attacks
from oodarena.run.clock import Clock
from oodarena.run.data_choice import DataChoice, resolve_suite
from oodarena.run.inputs import Inputs, load_inputs, open_detectors
from oodarena.run.jobs import Naming, Series, Subject
from oodarena.run.preflight import preflight
from oodarena.run.request import Machine, Request
from oodarena.run.scoring import Scorer
from oodarena.store.claims import stored_work
from oodarena.store.finding import USERS_RUNS
from oodarena.store.record import CLEAN, ID, Run

T = TypeVar("T")
KEPT_DETECTORS = 16


class Plan(NamedTuple):
    runs: int
    finished: int
    """As far as can be told before their evidence is scored again."""
    seconds: float


def evaluate_runs(request: Request, began: float | None = None) -> list[Run]:
    """`began` is when the time limit started, by `time.monotonic`."""
    began = began or time.monotonic()
    with Session(request.device, request.quiet) as session:
        return session.measure(request, began)


@dataclass
class Session:
    """Holds the workers, and keeps images and detectors for later requests."""

    device_name: str | None = None
    quiet: bool = False
    home: Path = USERS_RUNS
    """Where runs go that name no folder."""

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self.device = choose_device(self.device_name)
            self.workers = stack.enter_context(joined_workers(self.device))
            # Whatever the user's code prints must not end up among the results.
            for context in (full_float32(), redirect_stdout(sys.stderr), torch.inference_mode(False)):
                stack.enter_context(context)
            self._borrowed = stack.pop_all()
        self.quiet = self.quiet or not self.workers.leads
        self._kept: dict[Hashable, tuple[object, Any]] = {}
        return self

    def __exit__(self, *details: Any) -> None:
        self._kept.clear()
        self._borrowed.__exit__(*details)

    def plan(self, request: Request) -> Plan:
        """What `measure` would do. It loads the detector and runs the preflight, and writes nothing."""
        jobs = [series.job(eps) for series in self.series(request) for eps in series.challenge.radii]
        left = []
        for job in jobs:
            place = job.place
            work = [] if place.overwrite else stored_work(place.folder, job.info, place.is_chosen)
            left.append(job.seconds_left(work))
        return Plan(len(jobs), left.count(0), sum(left))

    def measure(self, request: Request, began: float | None = None) -> list[Run]:
        clock = Clock(began or time.monotonic(), request.seconds) if request.seconds else Clock()
        everything, runs = self.series(request), list[Run]()
        count = sum(len(series.challenge.radii) for series in everything)
        for series in everything:
            subject, smaller = series.subject, None
            if not self.quiet:
                summary = subject.checked.accuracy or "no accuracy without logits and labels"
                lines = [f"{series.naming.label} on {subject.inputs.suite.name}: {summary}", *subject.checked.summary]
                print(*lines, sep="\n  ", file=sys.stderr, flush=True)
            for eps in series.challenge.radii:
                runs.append(smaller := series.job(eps, smaller, clock.share(count - len(runs))).run())
                subject.id_column = smaller.groups[ID].columns[CLEAN]
        return runs

    def series(self, request: Request) -> list[Series]:
        everything = [series for each in request.each_detector() for series in self._series_of_one(each)]
        for series in everything:
            series.check()
        return everything

    def _series_of_one(self, request: Request) -> list[Series]:
        checkpoint = None if request.checkpoint is None else Path(request.checkpoint).expanduser()
        choice = _part(DetectorChoice, request, checkpoint=checkpoint)
        data, machine, destination = _part(DataChoice, request), request.machine, request.destination(self.home)
        require_choice("precision", machine.precision, PRECISIONS)
        suite = resolve_suite(data, choice)
        challenge = request.challenge(suite)
        battery = chosen_attacks(challenge.attacks)
        inputs = self._once((data, suite), lambda: load_inputs(data, suite, self.quiet))
        subjects = self._once((data, suite, choice, machine), lambda: self._subjects(choice, inputs, machine))
        namings = [_naming(choice, request.label, subject, len(subjects)) for subject in subjects]
        return [
            Series(subject, naming, challenge, battery, destination, machine, self.workers, self.quiet)
            for subject, naming in zip(subjects, namings, strict=True)
        ]

    def _subjects(self, choice: DetectorChoice, inputs: Inputs, machine: Machine) -> list[Subject]:
        detectors = open_detectors(choice, inputs, self.device, self.quiet, self._borrowed)
        remember_code(choice.code)
        return [self._checked(detector, inputs, machine) for detector in detectors]

    def _checked(self, detector: Detector, inputs: Inputs, machine: Machine) -> Subject:
        batcher = Batcher(machine.batch_size or fitting_batch_size(detector.bytes_per_image, self.device))
        with seeded(derived_seed("preflight"), self.device):
            checked = self.workers.share(lambda: preflight(detector, inputs, batcher, self.device, machine.force))
        return Subject(Scorer(detector, self.device, batcher, checked.noise), inputs, checked)

    def _once(self, options: object, make: Callable[[], T]) -> T:
        """The latest few results are kept. So are their options, since a key holds objects by their address."""
        entry = self._kept.pop(key := _key(options), None) or (options, make())
        self._kept[key] = entry
        if len(self._kept) > KEPT_DETECTORS:
            del self._kept[next(iter(self._kept))]
        result: T = entry[1]
        return result


def _key(value: Any) -> Hashable:
    if value is None or isinstance(value, int | float):
        return value
    if isinstance(value, str | os.PathLike):
        with suppress(OSError, ValueError):  # A sweep may train into a file that it has read.
            return os.fspath(value), Path(value).stat().st_mtime_ns
        return os.fspath(value)
    if isinstance(value, Mapping):
        return _key(list(value.items()))
    if isinstance(value, list | tuple):
        return tuple(map(_key, value))
    is_ours = hasattr(value, "__dataclass_fields__") and type(value).__module__.startswith("oodarena.")
    return _key([getattr(value, each.name) for each in fields(value)]) if is_ours else ("object", id(value))


def _part(kind: Callable[..., T], request: Request, **changes: Any) -> T:
    """The value whose fields have the names of some options."""
    names = (each.name for each in fields(kind) if each.init and hasattr(request, each.name))  # type: ignore[arg-type]
    return kind(**{name: getattr(request, name) for name in names} | changes)


def _naming(choice: DetectorChoice, label: str | None, subject: Subject, count: int) -> Naming:
    detector = subject.scorer.detector
    base = label or (replace(choice, detector=None) if choice.checkpoint else choice).name
    options = choice.recorded()
    says_score = count > 1 or (choice.scores and not label)
    return Naming(
        f"{base}-{detector.score}" if says_score else base, options | subject.inputs.recorded(detector), count > 1
    )
