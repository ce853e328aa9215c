"""What a hub tells of a model."""

import importlib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

from oodarena.base.errors import InputError
from oodarena.detectors.networks.names import Normalization


@dataclass(frozen=True)
class Preprocessing:
    shape: tuple[int, ...]
    resize: tuple[int, ...]
    """The shorter side, or the height and the width. Empty if images are not resized."""
    interpolation: str
    normalization: Normalization | None
    crop_rounds_down: bool = False


@dataclass
class Hub(ABC):
    """A model on a hub or in a folder."""

    name: str

    @property
    @abstractmethod
    def preprocessing(self) -> Preprocessing: ...

    @property
    @abstractmethod
    def class_names(self) -> list[str]: ...

    @abstractmethod
    def network(self, shape: tuple[int, ...], outputs: int | None, pretrained: bool) -> nn.Module:
        """With the hub's own head if `outputs` is None, and with none if it is 0."""

    @abstractmethod
    def outputs_of(self, network: nn.Module) -> tuple[int, str | None]:
        """How many logits it gives, and its `--features` unless those are the input of its last linear layer."""

    def renamed_for(self, network: nn.Module, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        """Where the library saves tensors under other names than its networks give them."""
        return tensors

    @contextmanager
    def _using(self, library: str) -> Iterator[Any]:
        try:
            module = importlib.import_module(library)
        except ImportError:
            raise InputError(f'{self.name} needs {library}; install it by: pip install "oodarena[hub]"') from None
        try:
            yield module
        except InputError:
            raise
        except Exception as error:
            cause = " ".join(str(error).split())[:400] or type(error).__name__
            if "trust_remote_code" in str(error):
                cause = "it needs its author's own code, which is never run. If you trust it, load it in --model"
            raise InputError(f"{library} cannot load {self.name}: {cause}") from error


def imagenet_names(timm: Any, subset: str) -> list[str]:
    info = timm.data.ImageNetInfo(subset)
    return [f"{name} {info.label_name_to_description(name, detailed=True)}" for name in info.label_names()]
