"""Everything that `bench run` and `oodarena.evaluate` can be told."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any

from oodarena.attacks.race import DEFAULT_BUDGET, LEAST_BUDGET, MOST_BUDGET
from oodarena.attacks.registry import ATTACKS, BATTERIES
from oodarena.base.errors import require, require_choice
from oodarena.base.files import PathLike
from oodarena.base.options import listed
from oodarena.base.radius import check_radius, parse_fraction
from oodarena.data.suites import Suite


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
    checkpoint_key: str | None = None

    suite: PathLike | None = None
    id: Any = None
    ood: Any = None
    id_train: Any = None
    sets: str | Sequence[str] = ()
    size: int | str | Sequence[int] | None = None
    resize: int | str | None = None
    interpolation: str | None = None
    class_map: Any = None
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
        require(LEAST_BUDGET <= self.budget <= MOST_BUDGET, f"--budget must be from {LEAST_BUDGET} to {MOST_BUDGET:,}")
        require(self.batch_size is None or self.batch_size >= 1, "--batch-size must be 1 or more")
        require(self.label is None or self.label.strip(), "--label is empty")

    @property
    def scores(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(listed(self.score)))

    @property
    def checkpoint_path(self) -> Path | None:
        return None if self.checkpoint is None else Path(self.checkpoint).expanduser()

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


def parse_attacks(names: list[str]) -> tuple[str, ...]:
    parts = [name.lower() for name in names]
    require(parts, "--attacks is empty; `none` gives the clean scores alone")
    for part in parts:
        require_choice("attack", part, [*BATTERIES, *ATTACKS])
    chosen = {attack for part in parts for attack in BATTERIES.get(part, (part,))}
    return tuple(name for name in ATTACKS if name in chosen)
