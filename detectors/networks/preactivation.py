"""WideResNet and DenseNet-BC, with the tensor names of ATOM's and DiTing's authors' checkpoints."""

from collections import OrderedDict
from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.nn import functional as F


def convolution(width_in: int, width: int, kernel: int, stride: int = 1) -> nn.Conv2d:
    layer = nn.Conv2d(width_in, width, kernel, stride, padding=kernel // 2, bias=False)
    nn.init.kaiming_normal_(layer.weight, mode="fan_out")
    return layer


def stage(layers: Iterable[nn.Module]) -> nn.Module:
    return nn.Sequential(OrderedDict(layer=nn.Sequential(*layers)))


def with_head(parts: dict[str, nn.Module], width: int, outputs: int) -> nn.Module:
    head = {"bn1": nn.BatchNorm2d(width), "relu": nn.ReLU(), "pool": nn.AdaptiveAvgPool2d(1), "flatten": nn.Flatten()}
    return nn.Sequential(OrderedDict({**parts, **head, "fc": nn.Linear(width, outputs)}))


class WideBlock(nn.Module):
    def __init__(self, width_in: int, width: int, stride: int) -> None:
        super().__init__()
        self.bn1, self.conv1 = nn.BatchNorm2d(width_in), convolution(width_in, width, 3, stride)
        self.bn2, self.conv2 = nn.BatchNorm2d(width), convolution(width, width, 3)
        self.convShortcut = convolution(width_in, width, 1, stride) if width != width_in else None

    def forward(self, x: Tensor) -> Tensor:
        active = F.relu(self.bn1(x), inplace=True)
        residual: Tensor = self.conv2(F.relu(self.bn2(self.conv1(active)), inplace=True))
        return residual + (x if self.convShortcut is None else self.convShortcut(active))


def wide_resnet(depth: int, widening: int, channels: int, outputs: int) -> nn.Module:
    parts: dict[str, nn.Module] = {"conv1": convolution(channels, 16, 3)}
    width_in = 16
    for number, stride in enumerate((1, 2, 2), start=1):
        width = 8 * 2**number * widening
        later = [WideBlock(width, width, 1) for _ in range((depth - 4) // 6 - 1)]
        parts[f"block{number}"] = stage([WideBlock(width_in, width, stride), *later])
        width_in = width
    return with_head(parts, width_in, outputs)


class DenseLayer(nn.Module):
    def __init__(self, width_in: int, growth: int) -> None:
        super().__init__()
        self.bn1, self.conv1 = nn.BatchNorm2d(width_in), convolution(width_in, 4 * growth, 1)
        self.bn2, self.conv2 = nn.BatchNorm2d(4 * growth), convolution(4 * growth, growth, 3)

    def forward(self, x: Tensor) -> Tensor:
        narrow = self.conv1(F.relu(self.bn1(x), inplace=True))
        return torch.cat([x, self.conv2(F.relu(self.bn2(narrow), inplace=True))], 1)


def densenet(depth: int, channels: int, outputs: int, growth: int = 12) -> nn.Module:
    width, layers = 2 * growth, (depth - 4) // 6
    parts: dict[str, nn.Module] = {"conv1": convolution(channels, width, 3)}
    for number in (1, 2, 3):
        parts[f"block{number}"] = stage(DenseLayer(width + index * growth, growth) for index in range(layers))
        width += layers * growth
        if number < 3:
            halving = convolution(width, width // 2, 1)
            steps = OrderedDict(bn1=nn.BatchNorm2d(width), relu=nn.ReLU(inplace=True), conv1=halving)
            parts[f"trans{number}"] = nn.Sequential(OrderedDict({**steps, "pool": nn.AvgPool2d(2)}))
            width //= 2
    return with_head(parts, width, outputs)
