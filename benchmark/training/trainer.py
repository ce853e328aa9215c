"""One update of any method. All randomness comes from the seed and the update's number, so resuming is exact."""

from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from oodarena.base.errors import require
from oodarena.base.files import derived_seed
from oodarena.base.hardware import Workers, seeded, wants_reduced_precision
from oodarena.detectors.methods.method import Method
from oodarena.detectors.methods.step import Step
from oodarena.detectors.networks.build import PixelInput
from oodarena.detectors.networks.names import parse_normalization
from oodarena.detectors.scores.logit import reject_log_odds
from oodarena.loading.weights import TRAINER_PREFIX, network_tensors
from oodarena.training.batches import TrainingData, augmented, mined
from oodarena.training.muon import Muon
from oodarena.training.recipe import Recipe


class Trainer:
    def __init__(
        self, network: nn.Module, method: Method, recipe: Recipe, data: TrainingData, classes: int, workers: Workers
    ) -> None:
        self.network, self.method, self.recipe, self.data, self.classes = network, method, recipe, data, classes
        self.workers, self.device = workers, data.images.device
        self.batch_size = min(recipe.batch_size, len(data.images))
        require(self.batch_size >= 2 * workers.count, f"each of the {workers.count} worker(s) needs 2 images a batch")
        self.updates_per_epoch = len(data.images) // self.batch_size
        self.total_updates = self.updates_in(recipe.epochs)
        self.reduced = wants_reduced_precision(recipe.precision, self.device)

        normalization = parse_normalization(recipe.normalize, data.images.shape[1])
        self.model = PixelInput(network, normalization, channels_last=True).to(self.device)
        self.shared_model = DistributedDataParallel(self.model) if workers.count > 1 else self.model
        self.optimizer = (Muon if recipe.optimizer == "muon" else torch.optim.SGD)(
            network.parameters(), recipe.learning_rate, recipe.momentum, weight_decay=recipe.weight_decay
        )
        self.outlier_pool = torch.arange(len(data.outliers), device=self.device)
        self.epoch_loss = torch.zeros((), device=self.device)
        self._shuffled = (-1, torch.empty(0))

    def updates_in(self, epochs: float) -> int:
        return max(round(epochs * self.updates_per_epoch), 1)

    def update(self, number: int) -> None:
        if self.method.mines_outliers and number % self.updates_in(self.recipe.mining_period) == 0:
            self._mine(number)
        for group in self.optimizer.param_groups:
            group["lr"] = self.recipe.rate_at(number / self.updates_per_epoch)
        step = self.step(number)
        with seeded(derived_seed(self.recipe.seed, "dropout", number, self.workers.rank), self.device):
            loss = self.method.loss(step)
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
        return Step(
            images=augmented(self.data.images[chosen], self.recipe, generator),
            labels=self.data.labels[chosen],
            outliers=outliers,
            classes=self.classes,
            recipe=self.recipe.ramped_to((number + 1) / self.updates_per_epoch),
            warmed_up=number >= self.recipe.warm_up * self.updates_per_epoch,
            generator=generator,
            learning=partial(self._logits, True),
            frozen=partial(self._logits, False),
        )

    def state(self) -> dict[str, Tensor]:
        own = {"outlier_pool": self.outlier_pool, "epoch_loss": self.epoch_loss}
        for name, parameter in self.network.named_parameters():
            if (momentum := self.optimizer.state[parameter].get("momentum_buffer")) is not None:
                own[f"momentum.{name}"] = momentum
        return self.network.state_dict() | {TRAINER_PREFIX + name: tensor for name, tensor in own.items()}

    def restore(self, tensors: dict[str, Tensor]) -> None:
        self.network.load_state_dict(network_tensors(tensors))
        self.outlier_pool = tensors[TRAINER_PREFIX + "outlier_pool"].to(self.device)
        self.epoch_loss = tensors[TRAINER_PREFIX + "epoch_loss"].to(self.device)
        for name, parameter in self.network.named_parameters():
            if (momentum := tensors.get(f"{TRAINER_PREFIX}momentum.{name}")) is not None:
                self.optimizer.state[parameter]["momentum_buffer"] = torch.empty_like(parameter).copy_(momentum)

    def _logits(self, learning: bool, images: Tensor) -> Tensor:
        if self.model.training != learning:
            self.model.train(learning)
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
