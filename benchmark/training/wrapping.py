"""A trained classifier of the user's, for a method that builds on one."""

import hashlib
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import nn


@dataclass(frozen=True)
class Wrapped:
    network: nn.Module
    arch: str
    normalize: str
    needs: dict[str, str]

    @cached_property
    def fingerprint(self) -> str:
        hashed = hashlib.sha256()
        for name, tensor in self.network.state_dict().items():
            hashed.update(name.encode() + tensor.cpu().contiguous().flatten().view(torch.uint8).numpy().tobytes())
        return hashed.hexdigest()[:16]
