"""Random numbers for a batch, each image's from its own seed and the same on every device."""

from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor


class Chance:
    def __init__(self, seeds: Sequence[int], device: torch.device) -> None:
        self.seeds, self.device = seeds, device

    @cached_property
    def _generators(self) -> list[torch.Generator]:
        return [torch.Generator().manual_seed(seed) for seed in self.seeds]

    def uniform(self, shape: Sequence[int], low: float = 0, high: float = 1) -> Tensor:
        """`shape` is that of one image's numbers."""
        drawn = torch.stack([torch.rand(tuple(shape), generator=each) for each in self._generators])
        return low + (high - low) * drawn.to(self.device)

    def normal(self, shape: Sequence[int]) -> Tensor:
        return torch.stack([torch.randn(tuple(shape), generator=each) for each in self._generators]).to(self.device)

    def poisson(self, rates: Tensor) -> Tensor:
        pairs = zip(rates.cpu(), self._generators, strict=True)
        return torch.stack([torch.poisson(rate, generator) for rate, generator in pairs]).to(self.device)
