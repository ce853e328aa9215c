"""One update of any method. All randomness comes from the seed and the update's number, so resuming is exact."""

from collections.abc import Mapping
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from oodarena.attacks.threats import ball
from oodarena.base.errors import require
from oodarena.base.files import derived_seed
from oodarena.base.hardware import seeded, wants_reduced_precision
from oodarena.base.workers import Workers
from oodarena.detectors.methods.method import Method
from oodarena.detectors.methods.step import Step, TrainingAttack
from oodarena.detectors.networks.build import PixelInput
from oodarena.detectors.networks.names import parse_normalization
from oodarena.detectors.scores.logit import reject_log_odds
from oodarena.loading.weights import TRAINER_PREFIX, network_tensors
from oodarena.training.batches import TrainingData, augmented, mined
from oodarena.training.optimizers import new_optimizer, optimizer_state, restore_optimizer
from oodarena.training.recipe import Recipe


class Trainer:
    def __init__(
        self,
        network: nn.Module,
        method: Method,
        recipe: Recipe,
        data: TrainingData,
        classes: int,
        workers: Workers,
        stages: Mapping[str, nn.Module] | None = None,
        channels_last: bool = True,
    ) -> None:
        """`stages` are frozen, and take images in [0, 1]. `network` may hold their layers too."""
        self.network, self.method, self.recipe, self.data, self.classes = network, method, recipe, data, classes
        self.workers, self.device = workers, data.images.device
        self.batch_size = min(recipe.batch_size, len(data.images))
        require(self.batch_size >= 2 * workers.count, f"each of the {workers.count} worker(s) needs 2 images a batch")
        self.updates_per_epoch = len(data.images) // self.batch_size
        self.total_updates = self.updates_in(recipe.epochs)
        self.reduced = wants_reduced_precision(recipe.precision, self.device)

        normalization = parse_normalization(recipe.normalize, data.images.shape[1])
        self.model = PixelInput(network, normalization, channels_last).to(self.device).train()
        self.stages = nn.ModuleDict(stages).to(self.device).eval()
        self.shared_model = DistributedDataParallel(self.model) if workers.count > 1 else self.model
        self.optimizer = new_optimizer(network, method, recipe)
        self.rate_factors = [group["lr"] / (recipe.learning_rate or 1) for group in self.optimizer.param_groups]
        self.outlier_pool = torch.arange(len(data.outliers), device=self.device)
        self.epoch_loss = torch.zeros((), device=self.device)
        self._shuffled = (-1, torch.empty(0))

    def updates_in(self, epochs: float) -> int:
        return max(round(epochs * self.updates_per_epoch), 1)

    def update(self, number: int) -> None:
        if self.method.mines_outliers and number % self.updates_in(self.recipe.mining_period) == 0:
            self._mine(number)
        for group, factor in zip(self.optimizer.param_groups, self.rate_factors, strict=True):
            group["lr"] = factor * self.recipe.rate_at(number / self.updates_per_epoch)
        step = self.step(number)
        with seeded(derived_seed(self.recipe.seed, "dropout", number, self.workers.rank), self.device):
            loss = self.method.loss(step)
        require(
            isinstance(loss, Tensor) and loss.ndim == 0 and loss.requires_grad,
            "a loss must return one number with a gradient: a mean over the logits from step.forward(...)",
        )
        self.optimizer.zero_grad()
        # Workers' shares of a batch may differ in size, and DistributedDataParallel takes their plain mean.
        loss = loss * (len(step.images) * self.workers.count / self.batch_size)
        loss.backward()
        self.optimizer.step()
        self.epoch_loss += loss.detach()

    def step(self, number: int) -> Step:
        epoch, position = divmod(number, self.updates_per_epoch)
        if self._shuffled[0] != epoch:
            order = torch.randperm(len(self.data.images), generator=self._generator("order", epoch), device=self.device)
            self._shuffled = (epoch, order)
        batch = self._shuffled[1][position * self.batch_size : (position + 1) * self.batch_size]
        chosen = batch[self.workers.rank :: self.workers.count]

        generator = self._generator("update", number, self.workers.rank)
        outliers = self.data.outliers[:0]
        if self.method.uses_outliers:
            count = self.recipe.outliers_for(len(chosen))
            drawn = torch.randint(len(self.outlier_pool), (count,), generator=generator, device=self.device)
            outliers = augmented(self.data.outliers[self.outlier_pool[drawn]], self.recipe, generator)
        epochs_done = (number + 1) / self.updates_per_epoch
        now = self.recipe.ramped_to(epochs_done)
        return Step(
            images=augmented(self.data.images[chosen], self.recipe, generator),
            labels=self.data.labels[chosen],
            outliers=outliers,
            classes=self.classes,
            attacker=TrainingAttack(
                ball(now.norm, now.eps), now.attack_step, now.id_attack_steps, now.outlier_attack_steps
            ),
            warmed_up=number >= self.recipe.warm_up * self.updates_per_epoch,
            generator=generator,
            learning=partial(self._logits, True),
            frozen=partial(self._logits, False),
            model=self.model,
            ramp=min(epochs_done / now.ramp, 1) if now.ramp else 1,
            stages=dict(self.stages.items()),
        )

    def state(self) -> dict[str, Tensor]:
        own = {"outlier_pool": self.outlier_pool, "epoch_loss": self.epoch_loss}
        own |= optimizer_state(self.optimizer, self.network)
        return self.network.state_dict() | {TRAINER_PREFIX + name: tensor for name, tensor in own.items()}

    def restore(self, tensors: dict[str, Tensor]) -> None:
        self.network.load_state_dict(network_tensors(tensors))
        own = {name.removeprefix(TRAINER_PREFIX): tensors[name] for name in tensors if name.startswith(TRAINER_PREFIX)}
        self.outlier_pool, self.epoch_loss = own["outlier_pool"].to(self.device), own["epoch_loss"].to(self.device)
        restore_optimizer(self.optimizer, self.network, own)

    def _logits(self, learning: bool, images: Tensor) -> Tensor:
        if self.model.training != learning:
            self.model.train(learning)
            self.stages.eval()
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.reduced):
            logits: Tensor = (self.shared_model if learning else self.model)(images)
        return logits.float()

    def _generator(self, *purpose: object) -> torch.Generator:
        return torch.Generator(self.device).manual_seed(derived_seed(self.recipe.seed, *purpose))

    def _mine(self, number: int) -> None:
        def reject_score(images: Tensor) -> Tensor:
            return reject_log_odds(self._logits(False, images), self.classes)

        wanted = self.recipe.outliers_for(self.batch_size) * self.updates_in(self.recipe.mining_period)
        mine = partial(mined, self.data.outliers, wanted, self.recipe.mining_quantile, reject_score)
        self.outlier_pool = self.workers.share(lambda: mine(self._generator("mining", number)).cpu()).to(self.device)
