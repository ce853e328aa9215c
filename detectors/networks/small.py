"""A few convolutions, small enough to train adversarially and to attack on one processor core."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

SMALL_LAYERS = {
    "tiny": ((16, 1), (32, 2), (32, 2), (32, 1)),
    "small": ((32, 1), (64, 2), (64, 2), (64, 1)),
    "medium": ((32, 1), (48, 2), (48, 1), (80, 2), (80, 1), (96, 2)),
}
"""Each convolution's width and stride."""


class Layer(nn.Module):
    def __init__(self, width_in: int, width: int, stride: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(width_in, width, 3, stride, padding=1, bias=False)
        self.bn = nn.BatchNorm2d(width)

    def forward(self, x: Tensor) -> Tensor:
        if self.training:
            return F.relu(self.bn(self.conv(x)))
        # At this size a separate BatchNorm pass would take a quarter of an attack's time.
        mean, variance = self.bn.get_buffer("running_mean"), self.bn.get_buffer("running_var")
        gain = self.bn.weight * (variance + self.bn.eps).rsqrt()
        weight, bias = self.conv.weight * gain.view(-1, 1, 1, 1), self.bn.bias - mean * gain
        return F.relu(F.conv2d(x, weight, bias, self.conv.stride, padding=1))


class SmallNet(nn.Module):
    """Each 2×2 block of pixels becomes channels first, since convolutions over 1 or 3 channels are slow."""

    def __init__(self, layers: Sequence[tuple[int, int]], shape: Sequence[int], outputs: int) -> None:
        super().__init__()
        channels, height, width = shape
        widths, strides = zip(*layers, strict=True)
        shrink = 2 * math.prod(strides)
        self.layers = nn.Sequential(*map(Layer, (4 * channels, *widths), widths, strides))
        self.fc = nn.Linear(widths[-1] * math.ceil(height / shrink) * math.ceil(width / shrink), outputs)

    def forward(self, x: Tensor) -> Tensor:
        if x.shape[2] % 2 or x.shape[3] % 2:
            x = F.pad(x, (0, x.shape[3] % 2, 0, x.shape[2] % 2))
        x = F.pixel_unshuffle(x, 2).contiguous(memory_format=torch.channels_last)
        logits: Tensor = self.fc(self.layers(x).permute(0, 2, 3, 1).flatten(1))
        return logits
