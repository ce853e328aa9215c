"""Doing a sweep: the plan, the training, the runs, and what failed."""

import errno
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from oodarena.api.sweeping import keys
from oodarena.api.sweeping.keys import Table
from oodarena.api.sweeping.naming import NamedCell
from oodarena.api.train import expected_seconds, train
from oodarena.base.errors import InputError, require
from oodarena.base.files import digest, file_name
from oodarena.base.options import listed
from oodarena.base.progress import duration
from oodarena.base.radius import parse_fraction
from oodarena.data.suites import Suite, find_suite
from oodarena.loading.weights import load_weights
from oodarena.run.battery import chosen_attacks
from oodarena.run.request import Request
from oodarena.run.session import Session
from oodarena.store.record import Run
from oodarena.training.plan import Plan, plan_for

FULL_DISK = (errno.ENOSPC, errno.EDQUOT)
NO_PART_OF_A_JOB = ("out", "overwrite", "compile")


@dataclass
class Task:
    """A cell, and how far it has come."""

    cell: NamedCell
    request: Request = field(default_factory=Request)
    training: Table = field(default_factory=dict)
    runs: list[Run] = field(default_factory=list)
    failure: str | None = None


@dataclass(frozen=True)
class Work:
    session: Session
    tasks: list[Task]
    folder: Path

    def do(self) -> None:
        self._each(self.tasks, self._prepare)
        self._train()
        self._plan()
        for number, task in enumerate(standing := _standing(self.tasks), start=1):
            self._say(f"[{number}/{len(standing)}] {task.cell.title}")
            self._each([task], self._measure)
        # A run grows in place when a later cell only adds attacks or sets, and the earlier cell needs a folder again.
        now = {run.folder: run.info.files for task in self.tasks for run in task.runs}
        displaced = [task for task in self.tasks if any(now[run.folder] != run.info.files for run in task.runs)]
        for task in displaced:
            task.request = replace(task.request, overwrite=False)
        self._each(displaced, self._measure)

    def _say(self, message: str) -> None:
        if not self.session.quiet:
            print(message, file=sys.stderr, flush=True)

    def _each(self, tasks: Sequence[Task], step: Callable[[Task], object]) -> None:
        for task in _standing(tasks):
            with self._noting_failure([task]):
                step(task)

    @contextmanager
    def _noting_failure(self, tasks: Sequence[Task]) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            # Workers learn of each other's input errors. After any other error they would be out of step.
            is_input = isinstance(error, InputError)
            if getattr(error, "errno", None) in FULL_DISK or not (is_input or self.session.workers.count == 1):
                raise
            for task in tasks:
                task.runs, task.failure = [], str(error) if is_input else f"{type(error).__name__}: {error}"
                self._say(f"{task.cell.title} failed: {task.failure.splitlines()[0]}")

    def _prepare(self, task: Task) -> None:
        """What can be refused without weights is, before anything is trained."""
        cell = task.cell
        task.request = replace(Request(**keys.located(cell.run, self.folder)), label=cell.label)
        if cell.train is not None:
            options = keys.located(cell.train, self.folder)
            has_suite = "suite" in options or "id_train" not in options
            suite = find_suite(options.get("suite", "fashion")) if has_suite else Suite()
            chosen_attacks(task.request.challenge(suite).attacks)
            if "milestones" in options:
                options["milestones"] = tuple(map(parse_fraction, listed(options["milestones"])))
            task.training = options | {"out": _weights_file(options, cell.train, suite)}

    def _train(self) -> None:
        jobs: dict[Path, list[Task]] = {}
        for task in _standing(self.tasks):
            if task.training:
                jobs.setdefault(task.training["out"], []).append(task)
        device, counted, left = self.session.device_name, set[str](), dict[Path, float]()
        for path, tasks in jobs.items():
            with self._noting_failure(tasks):
                left[path] = expected_seconds(counted, **tasks[0].training, device=device, quiet=True)
        if jobs:
            waiting = [seconds for seconds in left.values() if seconds]
            self._say(
                f"Plan: train {len(left)} network(s), then measure {len(_standing(self.tasks))} cell(s). "
                + (f"{len(waiting)} left to train, about {duration(sum(waiting))}." if waiting else "All are trained.")
            )
        for number, (path, seconds) in enumerate(left.items(), start=1):
            with self._noting_failure(tasks := jobs[path]):
                if seconds:
                    self._say(f"[{number}/{len(left)}] Training {path}, about {duration(seconds)}.")
                    train(**tasks[0].training, device=device, quiet=self.session.quiet)
                _, card = load_weights(path)
                assert card
                needs = [option.removeprefix("--") for option in card.needs]
                for task in tasks:
                    task.request = replace(task.request, checkpoint=path, **{key: task.training[key] for key in needs})

    def _plan(self) -> None:
        if self.session.quiet and self.session.workers.count == 1:
            return
        plans = {}
        for task in _standing(self.tasks):
            with self._noting_failure([task]):
                plans[task.cell.title] = self.session.plan(task.request)
        left = {title: plan.seconds for title, plan in plans.items() if plan.finished < plan.runs}
        time = f"{len(left)} left, about {duration(sum(left.values()))}" if left else "All are finished"
        self._say(f"Plan: measure {len(plans)} cell(s) on {self.session.device}. {time}.")
        for title, seconds in left.items():
            self._say(f"  {title}: {duration(seconds)}")

    def _measure(self, task: Task) -> None:
        task.runs = self.session.measure(task.request)


def _standing(tasks: Sequence[Task]) -> list[Task]:
    return [task for task in tasks if task.failure is None]


def _weights_file(options: Table, as_written: Table, suite: Suite) -> Path:
    """Named after all that decides the weights, so that an edit trains a new file and replaces none."""
    settings = {key: value for key, value in options.items() if key not in keys.job_keys()}
    plan = plan_for(options["detector"], options.get("preset", "small"), suite, settings)
    sources = {
        key: str(value) if isinstance(value, str | int | Path) else type(value).__name__
        for key, value in as_written.items()
        if key in keys.job_keys() and key not in ("detector", "preset", "suite", *NO_PART_OF_A_JOB)
    }
    folder = Path(options.get("out") or Path("checkpoints", file_name(suite.name)))
    require(folder.suffix != ".safetensors", f"out under [{keys.TRAIN}] names a folder for all the weights, not a file")
    return folder / f"{file_name(plan.label)}-{digest(suite.name, _decisive(plan), sources)[:8]}.safetensors"


def _decisive(plan: Plan) -> list[Any]:
    stages = {name: _decisive(stage) for name, stage in plan.stages.items()}
    return [plan.name, plan.recipe.for_card(), plan.settings, plan.code, stages]
