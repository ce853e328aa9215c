"""Training settings and their presets. Each field is also an option of `bench train`."""

import math
from dataclasses import dataclass, field, fields, replace
from typing import Any

from oodarena.base.errors import require, require_choice
from oodarena.base.radius import check_radius

PRESETS = ("small", "paper")


def setting(default: Any, meaning: str) -> Any:
    return field(default=default, metadata={"help": meaning})


@dataclass(frozen=True)
class Recipe:
    """The defaults are the `paper` preset for CIFAR-10."""

    arch: str = setting("wrn-40-4", "Network: a name from `bench list`, or FILE.py:NAME.")
    normalize: str = setting("none", "cifar, imagenet, none or R,G,B:R,G,B (mean:std).")
    reject_classes: int = setting(0, "V, for ssl and ours. 0 takes the method's own.")
    epochs: float = setting(200, "Passes over the ID images. Other lengths scale with it unless given.")
    id_only_epochs: float = setting(0, "Length of a first stage on ID images alone, which all methods share.")
    batch_size: int = setting(128, "ID images in each update, over all workers.")
    outlier_ratio: float = setting(2, "Outliers drawn for each ID image.")
    optimizer: str = setting(
        "sgd", "sgd, adam, muon (for convolutions; SGD for the rest) or muon-dense (for dense layers too)."
    )
    learning_rate: float = setting(0.1, "The starting rate.")
    id_only_learning_rate: float = setting(0.1, "The starting rate of the first stage.")
    milestones: tuple[float, ...] = setting((150, 180), "Epochs at which the rate is divided by 10; '' for a cosine.")
    momentum: float = setting(0.9, "The optimizer's momentum.")
    weight_decay: float = setting(5e-4, "SGD's or Adam's weight decay.")
    norm: str = setting("linf", "The training attack's norm: linf or l2.")
    eps: float = setting(8 / 255, "The training attack's radius. The step scales with it unless given.")
    attack_step: float = setting(1 / 255, "The training attack's step.")
    id_attack_steps: int = setting(10, "PGD steps on ID images.")
    outlier_attack_steps: int = setting(20, "PGD steps on outliers.")
    ramp: float = setting(0, "Epochs over which the training attack's radius and step grow from 0.")
    warm_up: float = setting(100, "The epoch after which ours trains on attacked ID images.")
    mining_period: float = setting(1, "Epochs between ATOM's rounds of mining.")
    mining_quantile: float = setting(0.125, "The share of hardest outliers that ATOM's mining passes over.")
    crop_padding: int = setting(4, "Pixels of padding for the random crop.")
    flip: bool = setting(True, "Mirror images at random.")
    precision: str = setting("auto", "float32, reduced (bfloat16), or auto: reduced on a GPU that has it.")
    seed: int = setting(0, "Seeds the weights, the batches and the attacks.")

    def __post_init__(self) -> None:
        check_radius(self.norm, self.eps)
        require_choice("optimizer", self.optimizer, ("sgd", "muon", "muon-dense", "adam"))
        for name, value in vars(self).items():
            for number in value if isinstance(value, tuple) else [value]:
                is_valid = isinstance(number, str) or (math.isfinite(number) and number >= 0)
                require(is_valid, f"--{name.replace('_', '-')} must be a finite number, 0 or more, not {number}")
        for name in ("epochs", "batch_size", "outlier_ratio", "mining_period"):
            require(getattr(self, name) > 0, f"--{name.replace('_', '-')} must be above 0")
        require(self.mining_quantile <= 0.75, "--mining-quantile must be at most 0.75: a quarter is kept after it")
        require(
            self.ramp <= self.epochs * (1 + 1e-9),
            f"--ramp {self.ramp:g} is above --epochs {self.epochs:g}, so training would never reach the full radius",
        )

    def overridden(self, **changes: Any) -> "Recipe":
        for name in changes:
            require_choice("setting", name, (known.name for known in fields(self)))
        stretch = changes.get("epochs", self.epochs) / self.epochs
        implied = {
            "milestones": [epoch * stretch for epoch in self.milestones],
            "ramp": self.ramp * stretch,
            "warm_up": self.warm_up * stretch,
            "id_only_epochs": self.id_only_epochs * stretch,
            "attack_step": self.attack_step * (changes.get("eps", self.eps) / self.eps if self.eps else 1),
        }
        merged = implied | changes
        merged["milestones"] = tuple(merged["milestones"])
        return replace(self, **merged)

    def for_card(self) -> dict[str, Any]:
        return vars(self) | {"milestones": list(self.milestones)}

    def outliers_for(self, images: int) -> int:
        return 2 * max(round(self.outlier_ratio * images / 2), 1)

    def rate_at(self, epoch: float) -> float:
        if self.milestones:
            return self.learning_rate * 0.1 ** sum(epoch >= milestone for milestone in self.milestones)
        return self.learning_rate * (1 + math.cos(math.pi * epoch / self.epochs)) / 2

    def ramped_to(self, epoch: float) -> "Recipe":
        """The full attack at once would wipe out what the first stage has learnt."""
        if epoch >= self.ramp:
            return self
        return self.overridden(eps=self.eps * epoch / self.ramp)

    def id_only_stage(self, attacks: bool = False) -> "Recipe":
        """Leaves out what cannot matter without outliers, so that methods and their settings share one result."""
        kept = (
            "arch", "normalize", "batch_size", "optimizer", "momentum", "weight_decay", "crop_padding", "flip",
            "precision", "seed",
        )  # fmt: skip
        attack = ("norm", "eps", "attack_step", "id_attack_steps") if attacks else ()
        return Recipe(
            **{name: getattr(self, name) for name in (*kept, *attack)},
            ramp=self.id_only_epochs / 4 if attacks else 0,
            epochs=self.id_only_epochs,
            learning_rate=self.id_only_learning_rate,
            milestones=self.overridden(epochs=self.id_only_epochs).milestones,
        )


SMALL = Recipe(
    arch="medium",
    epochs=6,
    id_only_epochs=12,
    outlier_ratio=0.5,
    optimizer="muon",
    learning_rate=0.02,
    id_only_learning_rate=0.02,
    milestones=(),
    ramp=3,
    warm_up=3,
    mining_period=0.25,
    crop_padding=1,
)

SUITE_SETTINGS: dict[tuple[str, str], dict[str, Any]] = {
    ("small", "fashion"): {
        "arch": "tiny",
        "epochs": 8,
        "id_only_epochs": 32,
        "batch_size": 64,
        "outlier_ratio": 2,
        "optimizer": "sgd",
        "id_only_learning_rate": 0.04,
        "ramp": 0,
        "mining_period": 1,
    },
    ("small", "svhn"): {"flip": False},
    ("paper", "cifar10"): {"normalize": "cifar"},
    ("paper", "cifar10-lite"): {"normalize": "cifar"},
    ("paper", "cifar100"): {"normalize": "cifar", "reject_classes": 10},
    ("paper", "svhn"): {"warm_up": 10, "flip": False, "crop_padding": 0},
}

TUNED_RATES: dict[tuple[str, str], dict[str, float]] = {
    ("small", "cifar10-lite"): {
        "plain": 0.01, "oe": 0.01, "ssl": 0.01, "acet": 0.03, "atom": 0.03, "in-out": 0.03, "ours": 0.03,
    },
}  # fmt: skip
"""Chosen by scripts/tune_rates.py."""


def preset_recipe(preset: str, suite: str, method: str, norm: str, eps: float) -> Recipe:
    require_choice("preset", preset, PRESETS)
    base = SMALL if preset == "small" else Recipe()
    rate = TUNED_RATES.get((preset, suite), {}).get(method, base.learning_rate)
    return base.overridden(norm=norm, eps=eps, learning_rate=rate, **SUITE_SETTINGS.get((preset, suite), {}))
