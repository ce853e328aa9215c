"""The workers that `torchrun` started."""

import atexit
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from oodarena.base.errors import InputError

T = TypeVar("T")


@dataclass(frozen=True)
class Workers:
    rank: int = 0
    count: int = 1

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def share(self, function: Callable[[], T]) -> T:
        """Run `function` on the leader alone; every worker gets its result, or its input error."""
        if self.count == 1:
            return function()
        outcome: list[Any] = [None]
        if self.leads:
            try:
                outcome = [function()]
            except InputError as error:
                outcome = [error]
        dist.broadcast_object_list(outcome)
        if isinstance(outcome[0], InputError):
            raise outcome[0]
        result: T = outcome[0]
        return result

    def gather(self, items: list[T]) -> list[T]:
        if self.count == 1:
            return items
        everyones: list[Any] = [None] * self.count
        dist.all_gather_object(everyones, items)
        return [item for share in everyones for item in share]

    def wait(self) -> None:
        if self.count > 1:
            dist.all_reduce(torch.zeros(1))  # A barrier on the CPU, which needs no device to be named.

    def mean(self, value: torch.Tensor) -> float:
        value = value.cpu().clone()
        if self.count > 1:
            dist.all_reduce(value)
        return float(value) / self.count


@contextmanager
def joined_workers(device: torch.device) -> Iterator[Workers]:
    if int(os.environ.get("WORLD_SIZE", 1)) == 1 or "RANK" not in os.environ:
        yield Workers()
        return
    if not dist.is_initialized():
        backends = {"cpu": "gloo", device.type: dist.get_default_backend_for_device(device)}
        # Workers wait for each other through downloads and whole attacks; torchrun ends them if one dies.
        dist.init_process_group(",".join(map(":".join, backends.items())), timeout=timedelta(days=1))
        # A second group would find the first one's stale addresses in torchrun's store, so this one stays open.
        atexit.register(lambda: dist.destroy_process_group() if dist.is_initialized() else None)
    yield Workers(dist.get_rank(), dist.get_world_size())
