"""The weights that `bench train` writes: safetensors that carry their recipe."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import safetensors.torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from oodarena.base.errors import InputError
from oodarena.base.files import require_known_format, write_bytes

FORMAT_VERSION = 1
TRAINER_PREFIX = "trainer."
"""Marks the tensors that only resuming needs."""


@dataclass(frozen=True)
class Card:
    """All that is needed to use the weights, or to train them again."""

    method: str
    suite: str
    shape: list[int]
    classes: int
    recipe: dict[str, Any]
    data: dict[str, str]
    """Fingerprints of the training images and the outliers."""
    updates: int = 0
    finished: bool = False
    log: list[dict[str, float]] = field(default_factory=list)
    versions: dict[str, str] = field(default_factory=dict)

    @property
    def job(self) -> dict[str, Any]:
        """What decides the weights."""
        return {"detector": self.method, "classes": self.classes, **self.recipe, **self.data}


def save_weights(path: Path, tensors: dict[str, Tensor], card: Card) -> None:
    packed = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    header = json.dumps({"format_version": FORMAT_VERSION, **asdict(card)})
    write_bytes(path, safetensors.torch.save(packed, {"oodarena": header}))


def load_weights(path: Path) -> tuple[dict[str, Tensor], Card | None]:
    """Read any safetensors file. Only those from `bench train` have a card."""
    try:
        with safe_open(path, "pt") as file:
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
            header = (file.metadata() or {}).get("oodarena")
        if header is None:
            return tensors, None
        fields = json.loads(header)
        require_known_format(fields.pop("format_version"), FORMAT_VERSION, path)
        return tensors, Card(**fields)
    except (SafetensorError, json.JSONDecodeError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged or is not a safetensors file ({error})") from None


def network_tensors(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name: tensor for name, tensor in tensors.items() if not name.startswith(TRAINER_PREFIX)}
