"""All that an attack sees of a detector: losses, scores and gradients, with their cost counted."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor

from oodarena.attacks.losses import Loss, Output, open_targets, own_score
from oodarena.attacks.threats import per_image

T = TypeVar("T")


def is_out_of_memory(error: BaseException) -> bool:
    # On the CPU, torch's allocator raises a plain RuntimeError, in other words on Windows.
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or any(
        sign in str(error) for sign in ("out of memory", "can't allocate memory", "not enough memory")
    )


@dataclass
class Batcher:
    """Feeds a model at most `size` images at a time, and fewer from the moment that memory runs out."""

    size: int = 1 << 30

    def map(self, function: Callable[[slice], T], count: int) -> list[T]:
        results: list[T] = []
        start = 0
        while start < count:
            # Even batches, so that none is left with too few images to be efficient.
            rows = -((start - count) // -((start - count) // self.size))
            try:
                results.append(function(slice(start, start + rows)))
                start += rows
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error) or rows == 1:
                    raise
                self.size = rows // 2
        return results


@dataclass
class Meter:
    """Backward passes so far, one for each image in each pass."""

    gradients: int = 0
    listener: Callable[[int], object] | None = None

    def count(self, gradients: int) -> None:
        self.gradients += gradients
        if self.listener:
            self.listener(gradients)


class Slope(NamedTuple):
    loss: Tensor
    score: Tensor
    gradient: Tensor


@dataclass(frozen=True)
class Objective:
    """Attacks ascend `loss` and keep the image with the lowest reported score."""

    detector: Callable[[Tensor], Output]
    loss: Loss = own_score
    judge: Loss = own_score
    """Minus the score by which iterates are kept. Training sets it to the loss."""
    batcher: Batcher = field(default_factory=Batcher)
    meter: Meter = field(default_factory=Meter)
    draws: int = 1
    """For a random detector: how many passes each value and gradient is averaged over."""
    backward_rule: AbstractContextManager[object] = field(default_factory=nullcontext)
    """Wraps each forward pass, to change the backward pass and nothing else."""
    reduced: bool = False
    """Whether `slope` may work in bfloat16. `score` never does."""

    def slope(self, images: Tensor, targets: Tensor) -> Slope:
        def measure(rows: slice) -> tuple[Tensor, ...]:
            points, output = self._forward(images[rows])
            with torch.enable_grad():
                loss = self.loss(output, targets[rows])
            return loss.detach(), -self.judge(output, targets[rows]).detach(), _gradient(loss, points)

        slope = Slope(*self._averaged(measure, len(images)))
        self.meter.count(len(images) * self.draws)
        return slope

    def gradients(self, images: Tensor, targets: Tensor) -> Tensor:
        """A gradient for each column of `targets`, all from one forward pass."""

        def measure(rows: slice) -> tuple[Tensor, ...]:
            points, output = self._forward(images[rows])
            with torch.enable_grad():
                losses = [self.loss(output, column) for column in targets[rows].T]
            return (torch.stack([_gradient(loss, points, loss is not losses[-1]) for loss in losses], 1),)

        (gradients,) = self._averaged(measure, len(images))
        self.meter.count(targets.numel() * self.draws)
        return gradients

    @torch.no_grad()
    def rough_score(self, images: Tensor) -> Tensor:
        """The score in the precision of `slope`."""
        with self._precision(images):
            return self.score(images)

    @torch.no_grad()
    def score(self, images: Tensor, targets: Tensor | None = None) -> Tensor:
        aims = open_targets(images) if targets is None else targets
        return self._averaged(lambda rows: (-self.judge(self.detector(images[rows]), aims[rows]),), len(images))[0]

    @torch.no_grad()
    def targets(self, images: Tensor, most: int) -> Tensor:
        """Each image's `most` likeliest real classes, or one open target where the detector has no classes."""

        def ranked(rows: slice) -> Tensor:
            score, logits, classes = self.detector(images[rows])
            if logits is None:
                return open_targets(score)[:, None]
            return logits[:, :classes].topk(min(most, classes)).indices

        return torch.cat(self.batcher.map(ranked, len(images)))

    def _precision(self, images: Tensor) -> AbstractContextManager[object]:
        return torch.autocast(images.device.type, torch.bfloat16) if self.reduced else nullcontext()

    def _forward(self, images: Tensor) -> tuple[Tensor, Output]:
        points = images.detach().requires_grad_()
        with torch.enable_grad(), self._precision(points), self.backward_rule:
            return points, self.detector(points)

    def _averaged(self, measure: Callable[[slice], tuple[Tensor, ...]], count: int) -> list[Tensor]:
        def once() -> list[Tensor]:
            parts = self.batcher.map(measure, count)
            return list(parts[0]) if len(parts) == 1 else [torch.cat(column) for column in zip(*parts, strict=True)]

        mean = once()
        for done in range(1, self.draws):
            mean = [so_far.lerp(draw, 1 / (done + 1)) for so_far, draw in zip(mean, once(), strict=True)]
        return mean


@torch.enable_grad()
def _gradient(loss: Tensor, points: Tensor, keep_graph: bool = False) -> Tensor:
    # A detector that cuts its graph has no gradient. The trust checks find that out and work around it.
    if not loss.requires_grad:
        return torch.zeros_like(points)
    (gradient,) = torch.autograd.grad(loss.sum(), points, retain_graph=keep_graph, materialize_grads=True)
    return gradient.detach().contiguous().nan_to_num(0, 0, 0)


@dataclass
class Worst:
    """The lowest-scoring point that each search has visited."""

    images: Tensor
    score: Tensor
    spent: Tensor | None = None
    """How the gradients were shared among the images, if not equally. Only the ratios count."""

    @classmethod
    def before_search(cls, images: Tensor) -> "Worst":
        return cls(images, torch.full((len(images),), torch.inf, device=images.device))

    @classmethod
    def of_parts(cls, parts: "list[Worst]") -> "Worst":
        return cls(torch.cat([part.images for part in parts]), torch.cat([part.score for part in parts]))

    def consider(self, images: Tensor, score: Tensor) -> None:
        lower = score < self.score
        self.images = torch.where(per_image(lower), images, self.images)
        self.score = torch.where(lower, score, self.score)

    def over_arms(self, arms: int) -> "Worst":
        """Fold each image's `arms` consecutive searches into one."""
        score, arm = self.score.view(-1, arms).min(1)
        return Worst(self.images[torch.arange(len(arm), device=arm.device) * arms + arm], score)
