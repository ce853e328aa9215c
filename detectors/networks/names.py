"""The names that `--arch` and `--normalize` take."""

import math
from typing import NamedTuple

from oodarena.detectors.expect import expect

ARCHITECTURES = {
    "tiny": "four convolutions of 16 to 32 channels",
    "small": "four convolutions of 32 to 64 channels",
    "medium": "six convolutions of 32 to 96 channels",
    "wrn-DEPTH-WIDTH": "WideResNet, such as wrn-40-4",
    "densenet-DEPTH": "DenseNet-BC with growth 12, such as densenet-100",
    "resnet-18": "ResNet for 32×32 images",
    "resnet-34": "ResNet for 32×32 images",
    "resnet-50": "ResNet for 32×32 images",
    "timm:NAME": "a pretrained model of timm, such as timm:resnet18.a1_in1k",
    "hf:NAME": "a pretrained model of transformers, such as hf:facebook/dinov2-small",
}


class Normalization(NamedTuple):
    mean: tuple[float, ...]
    std: tuple[float, ...]

    def __str__(self) -> str:
        mean, std = (", ".join(f"{value:.4g}" for value in part) for part in self)
        return f"mean {mean}; std {std}"


CIFAR = Normalization((125.3 / 255, 123.0 / 255, 113.9 / 255), (63.0 / 255, 62.1 / 255, 66.7 / 255))
NORMALIZATIONS = {
    "none": None,
    "cifar": CIFAR,
    "imagenet": Normalization((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    "openood-cifar10": Normalization((0.4914, 0.4822, 0.4465), (0.2470, 0.2435, 0.2616)),
    "openood-cifar100": Normalization((0.5071, 0.4867, 0.4408), (0.2675, 0.2565, 0.2761)),
}


def parse_normalization(text: str, channels: int) -> Normalization | None:
    if text in NORMALIZATIONS:
        parsed = NORMALIZATIONS[text]
    else:
        try:
            mean, std = (tuple(map(float, half.split(","))) for half in text.split(":"))
        except ValueError:
            choices = ", ".join(NORMALIZATIONS)
            raise ValueError(f"unknown normalisation {text!r}; choose from {choices}, R,G,B:R,G,B (mean:std)") from None
        parsed = Normalization(mean, std)
    if parsed:
        values = parsed.mean + parsed.std
        expect(all(map(math.isfinite, values)) and min(parsed.std) > 0, f"--normalize {text}: std must be above 0")
        expect(max(values) <= 10, f"--normalize {text}: images are in [0, 1], so divide these values by 255")
        expect(
            {len(parsed.mean), len(parsed.std)} <= {1, channels},
            f"--normalize {text} does not fit images with {channels} channel(s)",
        )
    return parsed
