"""Everything that `bench run` and `oodarena.evaluate` can be told, and the small values that stages take from it."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from pathlib import Path
from typing import Any

from oodarena.attacks.race import DEFAULT_BUDGET, LEAST_BUDGET, MOST_BUDGET
from oodarena.attacks.registry import BALL, THREATS
from oodarena.base.errors import InputError, require, require_choice
from oodarena.base.files import PathLike
from oodarena.base.options import listed
from oodarena.base.radius import check_radius, parse_fraction
from oodarena.data.suites import Suite

BALL_ONLY = ("adversarial", "attack_id", "robust_accuracy", "certify")
RADIUS_ONLY = ("attacks", "eps", "norm")
SECONDS = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600}


@dataclass(frozen=True)
class Challenge:
    """What a detector is put through."""

    threat: str
    norm: str
    radii: tuple[float, ...]
    """In rising order."""
    quantize: bool
    attacks: tuple[Any, ...]
    """As the user gave them."""
    adversarial: dict[str, Any]
    budget: int
    n: int | None
    """None takes every image."""
    attack_id: bool
    robust_accuracy: bool
    certify: bool | None
    seed: int


@dataclass(frozen=True)
class Destination:
    home: Path
    out: Path | None
    label: str | None
    overwrite: bool
    threshold: float | None


@dataclass(frozen=True)
class Machine:
    batch_size: int | None
    precision: str
    compile: bool
    force: bool


@dataclass(frozen=True)
class Request:
    """Each field is the option of the same name; `bench run --help` and docs/commands.md explain them."""

    detector: Any = None
    _: KW_ONLY
    model: str | Callable[..., Any] | None = None
    checkpoint: PathLike | None = None
    checkpoint_key: str | None = None
    arch: Any = None
    normalize: str | None = None
    classes: int | None = None
    score: Any = ()
    features: str | None = None
    logits: str | int | None = None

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

    attacks: Any = None
    adversarial: Any = ()
    threat: str = BALL
    eps: float | str | Sequence[float | str] | None = None
    norm: str | None = None
    quantize: bool = False
    budget: int = DEFAULT_BUDGET
    attack_id: bool = False
    robust_accuracy: bool = False
    certify: bool | None = None
    seed: int = 0
    time_limit: float | str | None = None

    out: PathLike | None = None
    label: str | None = None
    threshold: float | str | None = None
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
        require(self.seconds != 0, "--time-limit must be above 0")
        require_choice("threat", self.threat, THREATS)
        unfit = (*BALL_ONLY * (self.threat != BALL), *RADIUS_ONLY * (not THREATS[self.threat].has_radius))
        for name in (name for name in unfit if getattr(self, name) not in (None, False, ())):
            raise InputError(f"--{name.replace('_', '-')} does not go with --threat {self.threat}")

    def each_detector(self) -> list["Request"]:
        """`--detector a,b` asks for a run of each."""
        is_file = isinstance(self.detector, str) and Path(self.detector.partition(".py:")[0] + ".py").is_file()
        is_one = not isinstance(self.detector, str | list | tuple) or (is_file and self.detector.count(":") == 1)
        detectors = [self.detector] if is_one else list(dict.fromkeys(listed(self.detector)))
        require(detectors, "--detector is empty")
        require(
            len(detectors) == 1 or (self.out is None and self.label is None),
            "--out and --label name one run, and cannot go with several detectors; `bench sweep` can name each",
        )
        return [replace(self, detector=detector) for detector in detectors]

    @property
    def scores(self) -> tuple[Any, ...]:
        return tuple(dict.fromkeys(listed(self.score)))

    @property
    def seconds(self) -> float | None:
        if self.time_limit is None:
            return None
        text = str(self.time_limit).strip().lower()
        parts = re.findall(part := r"(\d+(?:\.\d+)?)\s*(min|[smh]|$)\s*", text)
        require(re.fullmatch(f"(?:{part})+", text), f"--time-limit {text!r} is not a time such as 90s, 10m or 1h30m")
        return sum(float(number) * SECONDS[unit] for number, unit in parts)

    def destination(self, home: Path) -> Destination:
        out = None if self.out is None else Path(self.out).expanduser()
        threshold = None if self.threshold is None else parse_fraction(self.threshold)
        return Destination(home, out, self.label, self.overwrite, threshold)

    @property
    def machine(self) -> Machine:
        return Machine(self.batch_size, self.precision, self.compile, self.force)

    def challenge(self, suite: Suite) -> Challenge:
        norm = (self.norm or suite.norm).lower()
        radii = sorted({parse_fraction(eps) for eps in listed(suite.eps if self.eps is None else self.eps)})
        require(radii, "--eps is empty")
        for eps in radii:
            check_radius(norm, eps)
            require(
                not (self.quantize and 0 < eps * 255 < 1 - 1e-6),
                f"--quantize: no 8-bit image lies within eps = {eps:g} of another; the least radius is 1/255",
            )
        require(
            self.eps is not None or norm == suite.norm,
            f"the suite's radius is meant for {suite.norm}; give --eps with --norm {norm} "
            "(0.5 is usual for l2 on CIFAR)",
        )
        if self.threat != BALL:
            require(len(radii) == 1 and radii[0] > 0, f"--threat {self.threat} takes one --eps, above 0")
        require(len(radii) == 1 or not self.adversarial, "--adversarial goes with one --eps, that of its images")
        return Challenge(
            self.threat,
            norm,
            tuple(radii) if THREATS[self.threat].has_radius else (0.0,),
            self.quantize,
            tuple(listed(suite.attacks if self.attacks is None else self.attacks)),
            _named_files(self.adversarial),
            self.budget,
            self.sample_size(suite),
            self.attack_id,
            self.robust_accuracy,
            self.certify if self.threat == BALL else False,
            self.seed,
        )

    def sample_size(self, suite: Suite) -> int | None:
        usual = "all" if self.time_limit else suite.n
        n = str(usual if self.n is None else self.n).strip().lower()
        require(n == "all" or (n.isdecimal() and int(n) > 0), f"-n must be a whole number above 0, or all, not {n!r}")
        return None if n == "all" else int(n)


def _named_files(given: Any) -> dict[str, Any]:
    if isinstance(given, Mapping):
        return dict(given)
    entries = [os.fspath(entry) for entry in ([given] if isinstance(given, str | os.PathLike) else given or ())]
    pairs = [entry.split("=", 1) if "=" in entry else [Path(entry).stem, entry] for entry in entries]
    require(len(dict(pairs)) == len(pairs), "two --adversarial files have the same name; give each as NAME=FILE.npz")
    return dict(pairs)
