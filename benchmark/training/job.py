"""A whole training job: its stages, its log, its checkpoints, and resuming."""

import math
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Tensor, nn

from oodarena.base.errors import InputError, require
from oodarena.base.files import digest, holding
from oodarena.base.hardware import Workers
from oodarena.base.progress import progress_bar
from oodarena.base.versions import library_versions
from oodarena.detectors.methods import load_method
from oodarena.detectors.networks.build import build_network
from oodarena.loading.weights import Card, load_weights, save_weights
from oodarena.training.batches import TrainingData
from oodarena.training.recipe import Recipe
from oodarena.training.trainer import Trainer

SECONDS_BETWEEN_SAVES = 3
SAVING_SHARE_OF_TIME = 0.02
UPDATES_BETWEEN_GPU_CHECKS = 25


@dataclass(frozen=True)
class Job:
    method: str
    suite: str
    classes: int
    recipe: Recipe
    data: TrainingData
    fingerprints: dict[str, str]
    path: Path
    workers: Workers
    overwrite: bool = False
    compile: bool = False
    quiet: bool = False

    @property
    def resume_path(self) -> Path:
        return self.path.with_suffix(".unfinished.safetensors")

    def card(self) -> Card:
        recipe, shape = self.recipe.for_card(), list(self.data.images.shape[1:])
        return Card(
            self.method, self.suite, shape, self.classes, recipe, self.fingerprints, versions=library_versions()
        )


def run_job(job: Job, wait: bool = False) -> dict[str, Tensor]:
    """Train, or carry on training, and return the finished weights."""
    with _held(job, wait):
        saved = job.workers.share(lambda: _saved_progress(job))
        if saved and saved[1].finished:
            return saved[0]
        outputs = job.classes + job.recipe.reject_classes
        network = build_network(job.recipe.arch, job.data.images.shape[1:], outputs, job.recipe.seed)
        if job.recipe.id_only_epochs and not saved:
            _start_from(network, run_job(_id_only_job(job), wait=True))
        trainer = Trainer(network, load_method(job.method), job.recipe, job.data, job.classes, job.workers)
        if saved:
            trainer.restore(saved[0])
        if job.compile:
            trainer.model.compile()
        card = _train(job, trainer, saved[1] if saved else job.card())
        if job.workers.leads:
            save_weights(job.path, network.state_dict(), replace(card, finished=True))
            job.resume_path.unlink(missing_ok=True)
        return network.state_dict()


@contextmanager
def _held(job: Job, wait: bool) -> Iterator[None]:
    with ExitStack() as stack:
        lock_file = job.path.with_name(f".{job.path.name}.lock")
        job.workers.share(lambda: stack.enter_context(holding(lock_file, job.path, wait)))
        yield


def _saved_progress(job: Job) -> tuple[dict[str, Tensor], Card] | None:
    wanted = job.card().job
    for path in (job.path, job.resume_path):
        if not path.exists():
            continue
        try:
            tensors, card = load_weights(path)
        except InputError:
            if job.overwrite:
                continue
            raise
        found = card.job if card else {}
        if card and found == wanted:
            return tensors, card
        differences = [
            f"{name} {found.get(name, 'none')}, not {wanted.get(name, 'none')}"
            for name in wanted | found
            if found.get(name) != wanted.get(name)
        ]
        require(
            job.overwrite,
            f"{path} was trained with {'; '.join(differences[:3])}. "
            "Choose another --out or --label, or pass --overwrite",
        )
    return None


def _id_only_job(job: Job) -> Job:
    stage = replace(
        job, method="plain", recipe=job.recipe.id_only_stage(), fingerprints={"images": job.fingerprints["images"]}
    )
    return replace(stage, path=job.path.with_name(f"id-only-{digest(stage.card().job)}.safetensors"))


def _start_from(network: nn.Module, weights: dict[str, Tensor]) -> None:
    """Copy the first stage's weights. The rows of the reject classes keep their fresh values."""
    for name, tensor in network.state_dict().items():
        (tensor[: len(weights[name])] if tensor.ndim else tensor).copy_(weights[name])


def _train(job: Job, trainer: Trainer, card: Card) -> Card:
    # Reading the loss makes a GPU wait for the host.
    check_every = 1 if trainer.device.type == "cpu" else UPDATES_BETWEEN_GPU_CHECKS
    silent = job.quiet or not job.workers.leads
    next_save = time.monotonic() + SECONDS_BETWEEN_SAVES
    numbers = range(card.updates, trainer.total_updates)
    bar = progress_bar(job.path.stem, numbers.stop, silent, iterable=numbers, initial=numbers.start, unit="update")
    for number in bar:
        trainer.update(number)
        done, in_epoch = number + 1, number % trainer.updates_per_epoch + 1
        ends_epoch = in_epoch == trainer.updates_per_epoch or done == trainer.total_updates
        if done % check_every and not ends_epoch:
            continue
        loss = job.workers.mean(trainer.epoch_loss) / in_epoch
        _require_finite(job, done, math.isfinite(loss))
        card = replace(card, updates=done)
        if ends_epoch:
            epoch, rate = done / trainer.updates_per_epoch, trainer.optimizer.param_groups[0]["lr"]
            card = replace(card, log=[*card.log, {"epoch": epoch, "loss": loss, "learning_rate": rate}])
            trainer.epoch_loss.zero_()
            if not silent:
                bar.write(f"epoch {epoch:.4g} of {job.recipe.epochs:g}: loss {loss:.4f}, rate {rate:.3g}", sys.stderr)
        if job.workers.leads and (ends_epoch or time.monotonic() >= next_save):
            began, state = time.monotonic(), trainer.state()
            _require_finite(job, done, all(torch.isfinite(tensor).all() for tensor in state.values()))
            save_weights(job.resume_path, state, card)
            now = time.monotonic()
            next_save = now + max(SECONDS_BETWEEN_SAVES, (now - began) / SAVING_SHARE_OF_TIME)
    return card


def _require_finite(job: Job, update: int, is_finite: bool) -> None:
    if not is_finite:
        kept = f"The last good checkpoint is {job.resume_path}. " if job.resume_path.exists() else ""
        raise InputError(
            f"the loss or the weights are not finite at update {update}. {kept}Try a lower --learning-rate"
        )
