"""The data sets that can be named, and where they are kept."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

EMBEDDED_FOLDER = Path(__file__).resolve().with_name("embedded")
EMBEDDED = ("fashion-train", "fashion-test", "mnist-digits", "photo-crops")
GENERATED = ("smooth-noise", "blobs")
BALANCED = {"svhn-balanced": ("svhn-test", 1000)}
"""Sets that take the same number of images from each class of another."""


@dataclass(frozen=True)
class Download:
    dataset: str
    """The class that names the archive's address and checksum."""
    folder: str | None = None
    """Where the archive keeps its image files. Without it the class reads the archive, with labels."""
    arguments: dict[str, Any] = field(default_factory=dict)
    most: int | None = None


DOWNLOADS = {
    "cifar10-train": Download("torchvision.datasets:CIFAR10", arguments={"train": True}),
    "cifar10-test": Download("torchvision.datasets:CIFAR10", arguments={"train": False}),
    "cifar100-train": Download("torchvision.datasets:CIFAR100", arguments={"train": True}),
    "cifar100-test": Download("torchvision.datasets:CIFAR100", arguments={"train": False}),
    "svhn-train": Download("torchvision.datasets:SVHN", arguments={"split": "train"}),
    "svhn-test": Download("torchvision.datasets:SVHN", arguments={"split": "test"}),
    "places365-test": Download("oodarena.data.downloads:Places365", "val_256", most=10_000),
    "lsun-crop-test": Download("pytorch_ood.dataset.img:LSUNCrop", "LSUN/test"),
    "lsun-resize-test": Download("pytorch_ood.dataset.img:LSUNResize", "LSUN_resize/LSUN_resize"),
    "isun-test": Download("oodarena.data.downloads:ISUN", "iSUN"),
    "textures-test": Download("pytorch_ood.dataset.img:Textures", "dtd/images"),
    "tinyimagenet-train": Download("pytorch_ood.dataset.img:TinyImageNet", "tiny-imagenet-200/train"),
}


def data_folder() -> Path:
    return Path(os.environ.get("BENCH_DATA") or user_cache_path("oodarena")).expanduser()


def cache_path(name: str) -> Path:
    return data_folder() / f"{name}.npz"


def is_named(source: object) -> bool:
    return isinstance(source, str) and source in (*EMBEDDED, *GENERATED, *BALANCED, *DOWNLOADS)
