"""The data sets that can be named, and where they are kept."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

EMBEDDED_FOLDER = Path(__file__).resolve().with_name("embedded")
EMBEDDED = ("fashion-train", "fashion-test", "mnist-digits", "photo-crops")
GENERATED = {"smooth-noise": "smooth_noise", "blobs": "blobs"}
"""Each name's function in `generated.py`."""


@dataclass(frozen=True)
class Download:
    dataset: str
    """The class that fetches, checks and reads it."""
    arguments: dict[str, Any] = field(default_factory=dict)
    labelled: bool = False
    per_class: int | None = None


DOWNLOADS = {
    "cifar10-train": Download("torchvision.datasets:CIFAR10", {"train": True}, labelled=True),
    "cifar10-test": Download("torchvision.datasets:CIFAR10", {"train": False}, labelled=True),
    "cifar100-train": Download("torchvision.datasets:CIFAR100", {"train": True}, labelled=True),
    "cifar100-test": Download("torchvision.datasets:CIFAR100", {"train": False}, labelled=True),
    "svhn-train": Download("torchvision.datasets:SVHN", {"split": "train"}, labelled=True),
    "svhn-test": Download("torchvision.datasets:SVHN", {"split": "test"}, labelled=True),
    "svhn-balanced": Download("torchvision.datasets:SVHN", {"split": "test"}, labelled=True, per_class=1000),
    "places365-test": Download("oodarena.data.archives:Places365", per_class=10_000),
    "lsun-crop-test": Download("pytorch_ood.dataset.img:LSUNCrop"),
    "lsun-resize-test": Download("pytorch_ood.dataset.img:LSUNResize"),
    "isun-test": Download("oodarena.data.archives:ISUN"),
    "textures-test": Download("pytorch_ood.dataset.img:Textures"),
    "tinyimagenet-train": Download("pytorch_ood.dataset.img:TinyImageNet", {"subset": "train"}),
}


def data_folder() -> Path:
    return Path(os.environ.get("BENCH_DATA") or user_cache_path("oodarena")).expanduser()


def cache_path(name: str) -> Path:
    return data_folder() / f"{name}.npz"


def is_named(source: object) -> bool:
    return isinstance(source, str) and source in (*EMBEDDED, *GENERATED, *DOWNLOADS)


def private_cache() -> Path:
    """For what is worked out on this machine. $BENCH_DATA may be shared and read-only."""
    return user_cache_path("oodarena")
