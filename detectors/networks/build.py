"""Networks by name, and the wrapper that makes any network take images in [0, 1]."""

import re
from collections.abc import Sequence
from typing import Any, cast

import torch
from torch import Tensor, nn

from oodarena.detectors.expect import expect
from oodarena.detectors.networks.names import ARCHITECTURES, Normalization
from oodarena.detectors.networks.preactivation import densenet, wide_resnet
from oodarena.detectors.networks.small import SMALL_LAYERS, SmallNet

AS_PRETRAINED = {name: {"transform_input": True, "init_weights": False} for name in ("inception_v3", "googlenet")}
"""What torchvision sets only when it loads its own weights."""


def build_network(arch: str, shape: Sequence[int], outputs: int, seed: int = 0, **settings: Any) -> nn.Module:
    """`settings` go to torchvision's builders."""
    is_ours = arch in ARCHITECTURES or arch.startswith(("wrn-", "densenet-"))
    expect(not (is_ours and settings), f"{arch} takes no settings")
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        if arch in SMALL_LAYERS:
            return SmallNet(SMALL_LAYERS[arch], shape, outputs)
        if match := re.fullmatch(r"wrn-(\d{1,4})-([1-9]\d?)|densenet-(\d{1,4})", arch):
            depth = int(match[1] or match[3])
            expect(depth >= 10 and depth % 6 == 4, f"{arch}: the depth must be 6n + 4, such as 16, 28, 40 or 100")
            if match[3]:
                return densenet(depth, shape[0], outputs)
            return wide_resnet(depth, int(match[2]), shape[0], outputs)
        return _from_torchvision(arch, shape[0], outputs, settings)


def _from_torchvision(arch: str, channels: int, outputs: int, settings: dict[str, Any]) -> nn.Module:
    from torchvision import models

    network: nn.Module
    if arch.startswith("resnet-") and arch in ARCHITECTURES:
        network = models.get_model(arch.replace("-", ""), num_classes=outputs)
        network.conv1 = nn.Conv2d(channels, 64, 3, padding=1, bias=False)
        network.maxpool = nn.Identity()
        return network
    expect(
        arch in models.list_models(models),
        f"unknown architecture {arch!r}; choose from {', '.join(ARCHITECTURES)}, or a torchvision name like resnet50",
    )
    expect(channels == 3, f"torchvision's {arch} takes 3 channels, and these images have {channels}")
    network = models.get_model(arch, num_classes=outputs, **AS_PRETRAINED.get(arch, {}) | settings)
    return network


class PixelInput(nn.Module):
    """A network behind its normalisation."""

    mean: Tensor
    std: Tensor

    def __init__(self, network: nn.Module, normalization: Normalization | None, channels_last: bool = False) -> None:
        super().__init__()
        self.network, self.normalization, self.channels_last = network, normalization, channels_last
        for name, values in normalization._asdict().items() if normalization else ():
            self.register_buffer(name, torch.tensor(values).view(1, -1, 1, 1))
        if channels_last:
            cast(Any, network).to(memory_format=torch.channels_last)

    def forward(self, images: Tensor) -> Tensor:
        if self.normalization:
            images = (images - self.mean) / self.std
        elif not self.channels_last:
            images = images.clone()  # Users' models often normalise in place.
        if self.channels_last and not isinstance(self.network, SmallNet):
            images = images.contiguous(memory_format=torch.channels_last)
        output: Tensor = self.network(images)
        return output
