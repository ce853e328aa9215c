"""The weights that `bench train` writes: safetensors that carry their recipe."""

import json
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import safetensors.torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from oodarena.base.errors import InputError
from oodarena.base.files import digest, require_known_format, write_bytes

FORMAT_VERSION = 2
TRAINER_PREFIX = "trainer."
"""Marks the tensors that only resuming needs."""
UNSAID_IN_FORMAT_1 = {"outlier_ratio": 2, "optimizer": "sgd", "ramp": 0}
"""Format 1 left these settings out at these values, and so do the digests that runs and file names keep."""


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
    score: str = "msp"
    settings: dict[str, Any] = field(default_factory=dict)
    """The method's own."""
    stages: dict[str, "Card"] = field(default_factory=dict)
    code: dict[str, str] = field(default_factory=dict)
    """Fingerprints of the user's code that took part in training."""
    needs: dict[str, str] = field(default_factory=dict)
    """Each option by which the user must name code before the network can be built, and what it named then."""

    @property
    def job(self) -> dict[str, Any]:
        """What decides the weights."""
        own = {f"setting {name}": value for name, value in self.settings.items()}
        staged = {f"{stage}.{name}": value for stage, card in self.stages.items() for name, value in card.job.items()}
        return {"detector": self.method, "classes": self.classes, **self.recipe, **self.data} | own | self.code | staged

    @property
    def key(self) -> str:
        return digest(self._said)

    @property
    def family(self) -> str:
        """Shared by weights that differ only in their seed."""
        return digest({name: None if name.split(".")[-1] == "seed" else value for name, value in self._said.items()})

    @property
    def has_own_layers(self) -> bool:
        return bool(self.needs)

    @property
    def _said(self) -> dict[str, Any]:
        return {name: value for name, value in self.job.items() if (name, value) not in UNSAID_IN_FORMAT_1.items()}


def save_weights(path: Path, tensors: dict[str, Tensor], card: Card) -> None:
    # Copies, since safetensors refuses tied weights.
    packed = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}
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
        require_known_format(version := fields.pop("format_version"), FORMAT_VERSION, path)
        if version == 1:
            tensors, fields = _from_format_1(tensors, fields)
        return tensors, _card(fields)
    except (SafetensorError, json.JSONDecodeError, AttributeError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged or is not a safetensors file ({error})") from None


def _card(fields: dict[str, Any]) -> Card:
    if missing := {"arch", "normalize", "reject_classes", "seed"} - fields["recipe"].keys():
        raise KeyError(*sorted(missing))
    return replace(Card(**fields), stages={name: _card(stage) for name, stage in fields["stages"].items()})


def _from_format_1(tensors: dict[str, Tensor], fields: dict[str, Any]) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The files of releases 0.1.0 to 0.3.0."""
    old, new = f"{TRAINER_PREFIX}momentum.", f"{TRAINER_PREFIX}optimizer.momentum_buffer."
    added = {
        "recipe": UNSAID_IN_FORMAT_1 | fields["recipe"],
        "score": "reject" if fields["method"] in ("ssl", "atom") else "msp",
        "stages": {},
    }
    return {name.replace(old, new): tensor for name, tensor in tensors.items()}, fields | added


def network_tensors(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name: tensor for name, tensor in tensors.items() if not name.startswith(TRAINER_PREFIX)}
