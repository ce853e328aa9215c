"""Everything that `bench run` and `oodarena.evaluate` can be told."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any

from oodarena.attacks.registry import DEFAULT_BUDGET, check_budget, parse_attacks
from oodarena.base.errors import require
from oodarena.base.radius import check_radius, parse_fraction
from oodarena.data.suites import Suite
from oodarena.detectors.scores import parse_score

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Request:
    """Each field is the option of the same name; `bench run --help` and docs/commands.md explain them."""

    detector: str | Callable[..., Any] | None = None
    _: KW_ONLY
    model: str | Callable[..., Any] | None = None
    checkpoint: PathLike | None = None
    arch: str | None = None
    normalize: str | None = None
    classes: int | None = None
    score: str | Sequence[str] = ()
    features: str | None = None

    suite: PathLike | None = None
    id: Any = None
    ood: Any = None
    id_train: Any = None
    sets: str | Sequence[str] = ()
    size: int | str | Sequence[int] | None = None
    image_root: PathLike | None = None
    n: int | str | None = None

    attacks: str | Sequence[str] | None = None
    eps: float | str | Sequence[float | str] | None = None
    norm: str | None = None
    budget: int = DEFAULT_BUDGET
    attack_id: bool = False
    robust_accuracy: bool = False
    seed: int = 0

    out: PathLike | None = None
    label: str | None = None
    overwrite: bool = False
    force: bool = False
    device: str | None = None
    batch_size: int | None = None
    precision: str = "auto"
    compile: bool = False
    quiet: bool = False

    def __post_init__(self) -> None:
        check_budget(self.budget)
        require(self.batch_size is None or self.batch_size >= 1, "--batch-size must be 1 or more")
        require(self.label is None or self.label.strip(), "--label is empty")
        for score in self.scores:
            parse_score(score)

    @property
    def scores(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(listed(self.score)))

    @property
    def checkpoint_path(self) -> Path | None:
        return None if self.checkpoint is None else Path(self.checkpoint).expanduser()

    @property
    def ood_sets(self) -> dict[str, Any]:
        if self.ood is None:
            return {}
        if isinstance(self.ood, Mapping):
            return dict(self.ood)
        entries = [self.ood] if isinstance(self.ood, str | os.PathLike) else self.ood
        if not isinstance(entries, list | tuple) or not all(isinstance(entry, str | os.PathLike) for entry in entries):
            return {"ood": self.ood}
        pairs = [_named(os.fspath(entry)) for entry in entries]
        require(len(dict(pairs)) == len(pairs), "two OOD sets have the same name; give each as --ood NAME=PATH")
        return dict(pairs)

    def threats(self, suite: Suite) -> tuple[str, list[float]]:
        """The norm, and the radii in rising order."""
        norm = (self.norm or suite.norm).lower()
        radii = sorted({parse_fraction(eps) for eps in listed(suite.eps if self.eps is None else self.eps)})
        require(radii, "--eps is empty")
        for eps in radii:
            check_radius(norm, eps)
        require(
            self.eps is not None or norm == suite.norm,
            f"the suite's radius is meant for {suite.norm}; give --eps with --norm {norm} "
            "(0.5 is usual for l2 on CIFAR)",
        )
        return norm, radii

    def battery(self, suite: Suite) -> tuple[str, ...]:
        return parse_attacks(listed(suite.attacks if self.attacks is None else self.attacks))

    def sample_size(self, suite: Suite) -> int | None:
        n = str(suite.n if self.n is None else self.n).strip().lower()
        require(n == "all" or (n.isdecimal() and int(n) > 0), f"-n must be a whole number above 0, or all, not {n!r}")
        return None if n == "all" else int(n)


def listed(value: Any) -> list[Any]:
    """One value, several, or several joined by commas."""
    if isinstance(value, str):
        return [part.strip() for part in value.split(",") if part.strip()]
    return [part for item in value for part in listed(item)] if hasattr(value, "__len__") else [value]


def _named(entry: str) -> tuple[str, str]:
    name, equals, source = entry.partition("=")
    if equals and not Path(entry).exists():
        require(source, f"--ood {entry} has no path; write NAME=PATH")
        return name, source
    return Path(entry).resolve().stem.removesuffix("-test"), entry
