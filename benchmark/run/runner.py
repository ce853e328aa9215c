"""From a request to finished runs: one for each score and radius."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, redirect_stdout
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from oodarena.attacks.objective import Batcher
from oodarena.base.errors import require
from oodarena.base.files import derived_seed, file_name
from oodarena.base.hardware import (
    Workers,
    choose_device,
    describe_device,
    fitting_batch_size,
    full_float32,
    joined_workers,
    seeded,
    wants_reduced_precision,
)
from oodarena.base.radius import format_radius
from oodarena.base.versions import library_versions
from oodarena.data.image_set import ImageSet
from oodarena.detectors.detector import Detector
from oodarena.loading.choice import DetectorChoice
from oodarena.loading.known_code import remember_code
from oodarena.run.inputs import DataChoice, Inputs, load_inputs, open_detectors, resolve_suite
from oodarena.run.measurement import Measurement
from oodarena.run.preflight import Preflight, preflight
from oodarena.run.referee import Referee
from oodarena.run.request import Request
from oodarena.run.trust import judge
from oodarena.store.folder import claim, remove_unfinished, stamp
from oodarena.store.ledger import Ledger
from oodarena.store.record import ATTACKED_ID, CLEAN, ID, PROTOCOL_VERSION, ROBUST_ID, Run, RunInfo, Trust

LONG_PLAN_SECONDS = 300


def evaluate_runs(request: Request) -> list[Run]:
    options = (
        request.arch,
        request.normalize,
        request.classes,
        request.scores,
        request.features,
        request.checkpoint_key,
    )
    choice = DetectorChoice(request.detector, request.model, request.checkpoint_path, *options)
    data = DataChoice(**{name: getattr(request, name) for name in DataChoice.__annotations__})
    suite = resolve_suite(data, choice)
    (norm, radii), _, _ = request.threats(suite), request.battery(suite), request.sample_size(suite)
    device = choose_device(request.device)
    # Whatever the user's code prints must not end up among the results.
    with joined_workers(device) as workers, full_float32(), redirect_stdout(sys.stderr), ExitStack() as borrowed:
        quiet = request.quiet or not workers.leads
        inputs = load_inputs(data, suite, quiet)
        detectors = open_detectors(choice, inputs, device, quiet, borrowed)
        remember_code(choice.code)
        runner = Runner(request, choice, inputs, device, workers, quiet)
        checked = [runner.preflight(detector) for detector in detectors]
        return [run for referee in checked for run in runner.curve(referee, norm, radii, len(detectors) > 1)]


@dataclass(frozen=True)
class Checked:
    detector: Detector
    batcher: Batcher
    result: Preflight


@dataclass(frozen=True)
class Runner:
    request: Request
    choice: DetectorChoice
    inputs: Inputs
    device: torch.device
    workers: Workers
    quiet: bool

    def say(self, message: str) -> None:
        if not self.quiet:
            print(message, file=sys.stderr, flush=True)

    def preflight(self, detector: Detector) -> Checked:
        request = self.request
        batcher = Batcher(request.batch_size or fitting_batch_size(detector.bytes_per_image, self.device))
        with seeded(derived_seed(request.seed, "preflight"), self.device):
            result = self.workers.share(lambda: preflight(detector, self.inputs, batcher, self.device, request.force))
        has_labels = detector.classes > 1 and self.inputs.id.is_labelled
        require(has_labels or not request.robust_accuracy, "--robust-accuracy needs logits and labelled ID images")
        return Checked(detector, batcher, result)

    def curve(self, checked: Checked, norm: str, radii: list[float], among_scores: bool) -> Iterator[Run]:
        request, smaller = self.request, None
        for index, eps in enumerate(radii):
            info = self._info(checked, norm, radii[: index + 1], among_scores)
            radius = [f"eps-{file_name(format_radius(eps).replace('/', 'of'))}"] if len(radii) > 1 else []
            if request.out is None:
                folder = Path("runs", file_name(info.suite), "-".join([file_name(info.label), *radius]))
            else:
                folder = Path(request.out).expanduser().joinpath(*[file_name(info.score)] * among_scores, *radius)
            referee = Referee(checked.detector, info, checked.result, self.device, checked.batcher, request.compile)
            smaller = self._run(referee, folder, smaller)
            yield smaller

    def _groups(self) -> dict[str, ImageSet]:
        inputs, request = self.inputs, self.request
        n = request.sample_size(inputs.suite)
        extras = [ATTACKED_ID] * request.attack_id + [ROBUST_ID] * request.robust_accuracy
        return {ID: inputs.id, **{name: inputs.whole_set(name)[:n] for name in (*inputs.ood, *extras)}}

    def _label(self, detector: Detector, among_scores: bool) -> str:
        request, choice = self.request, self.choice
        base = request.label or (replace(choice, detector=None) if choice.checkpoint else choice).name
        return f"{base}-{detector.score}" if among_scores or (choice.scores and not request.label) else base

    def _info(self, checked: Checked, norm: str, radii: list[float], among_scores: bool) -> RunInfo:
        request, inputs, detector = self.request, self.inputs, checked.detector
        reduced = wants_reduced_precision(request.precision, self.device) and (
            detector.classes or request.precision != "auto"
        )
        settings = {"norm": norm, "eps": radii[-1], "seed": request.seed}
        options = self.choice.recorded() | ({"scores": [detector.score]} if self.choice.scores else {})
        options |= inputs.recorded(detector)
        precision = "reduced" if reduced else "float32"
        return RunInfo(
            detector=detector.name,
            label=self._label(detector, among_scores),
            score=detector.score,
            suite=inputs.suite.name,
            norm=norm,
            eps=radii[-1],
            attacks=list(request.battery(inputs.suite)),
            budget=request.budget,
            seed=request.seed,
            shape=list(inputs.id.shape),
            classes=detector.classes,
            sets={name: inputs.describe(name, len(images)) for name, images in self._groups().items()},
            fingerprints={
                **detector.identity,
                **settings,
                "smaller radii": radii[:-1],
                "ID images or labels": inputs.id.labelled_fingerprint,
                "precision": precision,
                "protocol version": PROTOCOL_VERSION,
            },
            probe=checked.result.probe,
            options=options,
            family=detector.family,
            noise=checked.result.noise,
            notes=[*detector.notes, *(f"run with --force although {doubt}" for doubt in checked.result.waived)],
            device=describe_device(self.device),
            precision=precision,
            versions=library_versions(),
        )

    def _run(self, referee: Referee, folder: Path, smaller: Run | None) -> Run:
        request, info, workers = self.request, referee.info, self.workers
        with ExitStack() as held:
            claimed = workers.share(lambda: claim(folder, info, request.out is not None, request.overwrite, held))
            if claimed.folder != folder:
                self.say(f"{folder} holds another run, and stays as it is.")
            groups, earlier = self._groups(), claimed.earlier
            ledger = Ledger({name: len(images) for name, images in groups.items()}, claimed.pieces)
            measurement = Measurement(referee, groups, ledger, claimed.folder, workers, self.quiet, smaller)
            self.say(
                f"{info.label} on {info.suite}: {referee.checked.accuracy or 'no accuracy without logits and labels'}"
            )
            if earlier and all(stamp(earlier.info)[part] == stamp(info)[part] for part in ("sets", "attacks")):
                self.say(f"Already measured, in {claimed.folder}.")
                if (earlier.info.label, earlier.info.suite) == (info.label, info.suite):
                    workers.share(lambda: remove_unfinished(claimed.folder))
                    return earlier
                return workers.share(lambda: measurement.finish(earlier.info.trust))

            tasks = measurement.tasks()
            self.say(self._plan(measurement, bool(claimed.pieces)))
            measurement.complete([task for task in tasks if task[1] == CLEAN], "scoring")
            measurement.complete(tasks, "attacking")
            trust = judge(measurement, earlier.info.trust if earlier else Trust(), self.say)
            run = workers.share(lambda: measurement.finish(trust))
            self.say(f"Saved in {run.folder}.")
            return run

    def _plan(self, measurement: Measurement, resumes: bool) -> str:
        referee, tasks = measurement.referee, measurement.tasks()
        pace = referee.checked.seconds_per_gradient / self.workers.count
        passes = measurement.planned_passes(tasks)
        fast_passes = sum(len(measurement.groups[name]) for name in measurement.ood_names) * referee.info.budget
        unscored = sum(
            len(rows) for name in measurement.groups for rows in measurement.ledger.missing(name, CLEAN, 1 << 30)
        )
        seconds = (passes + unscored / 2) * pace
        images = sum(len(measurement.groups[name]) for name in measurement.ood_names)
        plan = (
            f"{'Resuming. Left' if resumes else 'Plan'}: {images:,} OOD images, {passes:,} gradients at most, "
            f"about {_duration(seconds)} on {referee.info.device}."
        )
        if seconds > LONG_PLAN_SECONDS and passes > 2 * fast_passes:
            plan += f" --attacks fast would take about {_duration((fast_passes + unscored / 2) * pace)}."
        return plan


def _duration(seconds: float) -> str:
    if seconds < 100:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"
