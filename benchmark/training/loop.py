"""The updates of one stage, with their log and their checkpoints."""

import math
import sys
import time
from dataclasses import replace
from pathlib import Path

import torch

from oodarena.base.errors import InputError
from oodarena.base.progress import progress_bar
from oodarena.loading.weights import Card, save_weights
from oodarena.training.trainer import Trainer

SECONDS_BETWEEN_SAVES = 3
SAVING_SHARE_OF_TIME = 0.02
UPDATES_BETWEEN_GPU_CHECKS = 25


def run_updates(trainer: Trainer, card: Card, resume_path: Path, title: str, quiet: bool) -> Card:
    # Reading the loss makes a GPU wait for the host.
    check_every = 1 if trainer.device.type == "cpu" else UPDATES_BETWEEN_GPU_CHECKS
    silent = quiet or not trainer.workers.leads
    next_save = time.monotonic() + SECONDS_BETWEEN_SAVES
    numbers = range(card.updates, trainer.total_updates)
    bar = progress_bar(title, numbers.stop, silent, iterable=numbers, initial=numbers.start, unit="update")
    for number in bar:
        trainer.update(number)
        done, in_epoch = number + 1, number % trainer.updates_per_epoch + 1
        ends_epoch = in_epoch == trainer.updates_per_epoch or done == trainer.total_updates
        if done % check_every and not ends_epoch:
            continue
        loss = trainer.workers.mean(trainer.epoch_loss) / in_epoch
        _require_finite(resume_path, done, math.isfinite(loss))
        card = replace(card, updates=done)
        if ends_epoch:
            epoch, rate = done / trainer.updates_per_epoch, trainer.optimizer.param_groups[0]["lr"]
            card = replace(card, log=[*card.log, {"epoch": epoch, "loss": loss, "learning_rate": rate}])
            trainer.epoch_loss.zero_()
            if not silent:
                line = f"epoch {epoch:.4g} of {trainer.recipe.epochs:g}: loss {loss:.4f}, rate {rate:.3g}"
                bar.write(line, sys.stderr)
        if trainer.workers.leads and (ends_epoch or time.monotonic() >= next_save):
            began, state = time.monotonic(), trainer.state()
            _require_finite(resume_path, done, all(torch.isfinite(tensor).all() for tensor in state.values()))
            save_weights(resume_path, state, card)
            now = time.monotonic()
            next_save = now + max(SECONDS_BETWEEN_SAVES, (now - began) / SAVING_SHARE_OF_TIME)
    return card


def seconds_for_each_update(trainer: Trainer) -> float:
    """The quickest of a few, since the first is always slow. The last updates do all that a method ever does."""

    def timed(back: int) -> float:
        began = time.monotonic()
        trainer.update(max(trainer.total_updates - back, 0))
        trainer.epoch_loss.item()  # Waits for a GPU.
        return time.monotonic() - began

    return min(map(timed, (3, 2, 1)))


def _require_finite(resume_path: Path, update: int, is_finite: bool) -> None:
    if not is_finite:
        kept = f"The last good checkpoint is {resume_path}. " if resume_path.exists() else ""
        raise InputError(
            f"the loss or the weights are not finite at update {update}. {kept}Try a lower --learning-rate"
        )
