"""Detectors unlike the published ones, to measure race on: rugged ones, and networks without ReLU.

Each trains on `fashion` in under a minute, against PGD with only 5 steps. The weights are kept in the user's cache.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
from platformdirs import user_cache_path
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from oodarena.attacks.losses import Output, log_odds, open_targets
from oodarena.attacks.objective import Objective
from oodarena.attacks.pgd import pgd
from oodarena.attacks.threats import Linf
from oodarena.data.sources import load_images
from oodarena.detectors.scores.logit import msp_log_odds

CACHE = user_cache_path("oodarena") / "measurements"
CLASSES, THREAT = 10, Linf(0.1)
BATCH, CLEAN_UPDATES, UPDATES, ATTACK_STEPS = 48, 300, 900, 5


def convolutions(activation: Callable[[], nn.Module], outputs: int, pools: bool = False) -> nn.Module:
    """The shape of `tiny`. With `pools`, max pooling takes the place of strides."""
    layers: list[nn.Module] = [nn.PixelUnshuffle(2)]
    for width_in, width, stride in ((4, 16, 1), (16, 32, 2), (32, 32, 2), (32, 32, 1)):
        layers += [nn.MaxPool2d(2, ceil_mode=True)] * (pools and stride > 1)
        layers += [nn.Conv2d(width_in, width, 3, 1 if pools else stride, padding=1), activation()]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(512, outputs)).to(memory_format=torch.channels_last)


class Transformer(nn.Module):
    def __init__(self, outputs: int, width: int = 32) -> None:
        super().__init__()
        self.patches, self.places = nn.Conv2d(1, width, 7, 7), nn.Parameter(0.1 * torch.randn(16, width))
        block = partial(nn.TransformerEncoderLayer, width, 2, 2 * width, 0, "gelu", batch_first=True, norm_first=True)
        self.blocks, self.head = nn.Sequential(block(), block(), nn.LayerNorm(width)), nn.Linear(width, outputs)

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.blocks(self.patches(images).flatten(2).mT + self.places).mean(1))


@dataclass(frozen=True)
class Design:
    network: Callable[[int], nn.Module]
    reject_classes: int
    """Without any, outliers are trained towards even odds, as in ACET."""
    attack_step: float = 0.5
    """In radii."""


DESIGNS = {
    "rugged-acet": Design(partial(convolutions, nn.ReLU), 0, 0.2),
    "rugged-atom": Design(partial(convolutions, nn.ReLU), 1, 0.2),
    "rugged-rejects": Design(partial(convolutions, nn.ReLU), 4, 0.2),
    "gelu": Design(partial(convolutions, nn.GELU), 0),
    "silu": Design(partial(convolutions, nn.SiLU), 1),
    "max-pool": Design(partial(convolutions, nn.ReLU6, pools=True), 0),
    "transformer": Design(Transformer, 0),
    "rugged-leaky": Design(partial(convolutions, nn.LeakyReLU), 4, 0.2),
    "rugged-prelu": Design(partial(convolutions, nn.PReLU), 0, 0.2),
    "mish": Design(partial(convolutions, nn.Mish), 0),
}


def by_msp(network: nn.Module) -> Callable[[Tensor], Output]:
    def detector(images: Tensor) -> Output:
        logits = network(images).float()
        return Output(msp_log_odds(logits, CLASSES), logits, CLASSES)

    return detector


def train(network: nn.Module, design: Design) -> None:
    ids = load_images("fashion-train", "the ID images", "1x28x28")
    images, labels = torch.from_numpy(ids.pixels()), torch.from_numpy(ids.labels)
    outliers = torch.from_numpy(load_images("blobs", "the outliers", "1x28x28").pixels())
    optimizer = torch.optim.AdamW(network.parameters())
    rates = torch.optim.lr_scheduler.OneCycleLR(optimizer, 6e-3, total_steps=UPDATES)
    objective = Objective(by_msp(network), log_odds)
    for update in range(UPDATES):
        rows, others = torch.randint(len(images), (2 * BATCH,)), outliers[torch.randint(len(outliers), (BATCH,))]
        if update >= CLEAN_UPDATES:
            start = THREAT.random_start(others, THREAT.noise(others.shape, torch.default_generator))
            step = design.attack_step * THREAT.eps
            others = pgd(objective, THREAT, others, open_targets(others), start, ATTACK_STEPS, step).images
        inside, outside = network(torch.cat([images[rows], others])).split([len(rows), BATCH])
        if design.reject_classes:
            rejection = cross_entropy(outside, CLASSES + outside[:, CLASSES:].argmax(1))
        else:
            rejection = -outside.log_softmax(1).mean()
        optimizer.zero_grad()
        (cross_entropy(inside, labels[rows]) + rejection).backward()
        optimizer.step()
        rates.step()


def trained(name: str, folder: Path = CACHE) -> nn.Module:
    design, path = DESIGNS[name], folder / f"{name}.safetensors"
    with torch.random.fork_rng():
        torch.manual_seed(0)
        network = design.network(CLASSES + design.reject_classes)
        if not path.is_file():
            train(network, design)
            folder.mkdir(parents=True, exist_ok=True)
            save_file({key: tensor.contiguous() for key, tensor in network.state_dict().items()}, path)
    network.load_state_dict(load_file(path))
    return network.eval().requires_grad_(False)
