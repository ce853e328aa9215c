"""A finished run: per-image scores and where they came from. It needs no torch."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from oodarena.attacks.registry import ATTACKS, BALL
from oodarena.attacks.registry import MSP_SEARCH as MSP_SEARCH
from oodarena.base.arrays import Array
from oodarena.base.errors import InputError

INFO_FILE, SCORES_FILE, FOOLED_FILE = "run.json", "scores.npz", "fooled.csv"
CLEAN_FILE, ADVERSARIAL_FILE, CONFIDENT_FILE = "clean.npy", "adversarial.npy", "confident.npy"
IMAGE_FILES = (CLEAN_FILE, ADVERSARIAL_FILE, CONFIDENT_FILE)
RUN_FILES = (SCORES_FILE, *IMAGE_FILES, FOOLED_FILE, INFO_FILE)
UNFINISHED_FOLDER = "unfinished"
STAGING_FOLDER = Path(UNFINISHED_FOLDER, "finished")

ID, ATTACKED_ID, ROBUST_ID, MIXED = "id", "attacked-id", "robust-id", "mixed"
ID_GROUPS = (ID, ATTACKED_ID, ROBUST_ID)
CLEAN, WORST, AUTOATTACK, CARRIED = "clean", "worst", "autoattack", "smaller-eps"
CERTIFIED = "certified"
ID_ATTACK = "race"
"""What `--attack-id` runs."""

Column = dict[str, Array]
"""One attack's results for each image: `score` and `gradients`. Where they apply, also `msp`, `correct`, `labelled`,
`origin`, which names a corruption, and `selection`, which replaces the score in choosing the worst case."""


class DamagedRun(InputError):
    """A file of a run is missing, or is not the one that was written."""


@dataclass
class Trust:
    verdict: str = "unchecked"
    """trusted, untrusted or unchecked."""
    findings: list[str] = field(default_factory=list)
    escalations: list[str] = field(default_factory=list)
    """Those on either side."""
    unresolved: list[str] = field(default_factory=list)
    gradients: int = 0
    seconds: float = 0


@dataclass
class RunInfo:
    detector: str
    label: str
    score: str
    suite: str
    norm: str
    eps: float
    attacks: list[str]
    """The battery."""
    budget: int | None
    """None where no attack has one."""
    seed: int
    shape: list[int]
    classes: int
    sets: dict[str, dict[str, Any]]
    """For each group of images: `n`, and the `fingerprint`, `size` and `source` of the set that it was drawn from."""
    fingerprints: dict[str, str]
    """Of all that decides the detector's scores."""
    attack_versions: dict[str, str] = field(default_factory=dict)
    """Of all the work that was asked for: the battery, what goes with it, images from elsewhere, and bounds."""
    threat: str = BALL
    quantize: bool = False
    smaller_radii: list[float] = field(default_factory=list)
    """Of the runs that this one started from."""
    reduced: list[str] = field(default_factory=list)
    """The attacks that were allowed to search in bfloat16."""
    id_labels: str = ""
    """The fingerprint of the ID images with their labels."""
    probe: list[float] = field(default_factory=list)
    """A sketch of the gradient on the first ID images, which shows a change to the backward pass alone."""
    lineage: str = ""
    """A name that the run keeps when it is extended or moved."""
    threshold: float | None = None
    """A deployed threshold, in the score's own units."""
    options: dict[str, Any] = field(default_factory=dict)
    """How to load the detector again."""
    about: dict[str, Any] = field(default_factory=dict)
    """What is known of the detector, for a leaderboard: `network`, `parameters`, `training data` and `paper`."""
    family: str | None = None
    noise: float = 0
    """A random detector's standard deviation."""
    notes: list[str] = field(default_factory=list)
    trust: Trust = field(default_factory=Trust)
    seconds: dict[str, float] = field(default_factory=dict)
    device: str = ""
    versions: dict[str, str] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)

    @property
    def extras(self) -> list[str]:
        """Columns that are not the battery's, and so need not be the same in runs that are ranked together."""
        return [name for name in (*self.attack_versions, *self.trust.escalations) if name not in self.attacks]

    @property
    def is_attacked(self) -> bool:
        return bool(self.attacks) and (self.eps > 0 or self.threat != BALL)


def is_thorough(attacks: Iterable[str]) -> bool:
    """Whether a battery is strong enough for a verdict on trust."""
    return any(ATTACKS[name].thorough for name in attacks if name in ATTACKS)


def selection(column: Column) -> Array:
    return column.get("selection", column["score"])


def winners(columns: Iterable[Column]) -> Array:
    """For each image, the index of the column that holds its worst case. The earlier one wins a tie."""
    index: Array = np.argmin([selection(column) for column in columns], axis=0)
    return index


def most_confident(columns: Sequence[Column]) -> Array:
    """For each image, the index of a column with its highest MSP: that of its worst case, if none is higher."""
    chosen = winners(columns)
    if "msp" not in columns[0]:
        return chosen
    msp = np.stack([column["msp"] for column in columns])
    return np.where(np.take_along_axis(msp, chosen[None], 0)[0] < msp.max(0), msp.argmax(0), chosen)


def picked(columns: Sequence[Column], chosen: Array) -> Column:
    return {
        name: np.take_along_axis(np.stack([column[name] for column in columns]), chosen[None], 0)[0]
        for name in columns[0]
    }


def worst_of(columns: Sequence[Column]) -> Column:
    return picked(columns, winners(columns)) | {"gradients": np.sum([each["gradients"] for each in columns], axis=0)}


def rows_of(column: Column, rows: slice | Array) -> Column:
    return {name: values[rows] for name, values in column.items()}


def joined_columns(parts: Sequence[Column]) -> Column:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


@dataclass
class Group:
    hashes: Array
    columns: dict[str, Column]
    bounds: Column | None = None
    """Proven limits on `score` and `msp` in each image's ball. A bound is no attack, and never enters `worst`."""
    names: Array | None = None
    """The images' file names, where they came from files."""
    is_ood: bool = True

    def column(self, attack: str) -> Column:
        """An outlier's worst MSP is the highest that any attack reached, whichever gave its worst score."""
        if attack != WORST:
            return self.bounds if attack == CERTIFIED and self.bounds else self.columns[attack]
        worst = worst_of(columns := list(self.columns.values()))
        if self.is_ood and "msp" in worst:
            worst["msp"] = np.max([column["msp"] for column in columns], axis=0)
        return worst

    def take(self, rows: slice | Array) -> "Group":
        return replace(
            self,
            hashes=self.hashes[rows],
            columns={attack: rows_of(column, rows) for attack, column in self.columns.items()},
            bounds=self.bounds and rows_of(self.bounds, rows),
            names=None if self.names is None else self.names[rows],
        )


def run_file(folder: Path, name: str) -> Path:
    """Where a run's file is. A run counts as finished once its record is staged, before its files have moved in."""
    staged = folder / STAGING_FOLDER
    return staged / name if (staged / INFO_FILE).is_file() and (staged / name).is_file() else folder / name


@dataclass
class Run:
    info: RunInfo
    groups: dict[str, Group]
    folder: Path
    source: str = "run"

    @property
    def ood(self) -> dict[str, Group]:
        return {name: group for name, group in self.groups.items() if name not in ID_GROUPS}

    @property
    def id_scores(self) -> Array:
        return self.groups[ID].columns[CLEAN]["score"]

    def pooled(self, ood_set: str) -> Group:
        if ood_set != MIXED:
            return self.groups[ood_set]
        parts = list(self.ood.values())
        columns = {attack: joined_columns([part.columns[attack] for part in parts]) for attack in parts[0].columns}
        bounds = parts[0].bounds and joined_columns([part.column(CERTIFIED) for part in parts])
        return Group(np.concatenate([part.hashes for part in parts]), columns, bounds)

    def images(self, file: str, group: str, rows: slice | Array) -> Array:
        """Rows of a group's images. The files hold every group but `id`, in order."""
        stored = [name for name in self.info.sets if name != ID]
        first = sum(self.info.sets[name]["n"] for name in stored[: stored.index(group)])
        path = run_file(
            self.folder, ADVERSARIAL_FILE if file == CONFIDENT_FILE and file not in self.info.files else file
        )
        return np.array(np.load(path, mmap_mode="r")[first : first + self.info.sets[group]["n"]][rows])

    def narrowed(self, attacks: Sequence[str], sets: Collection[str]) -> "Run":
        """The run as if only these of its attacks and OOD sets had been asked for."""
        info, thorough = self.info, is_thorough(attacks)
        kept = {CLEAN, CERTIFIED, *attacks, *(info.extras if thorough else ())}
        groups = {
            name: replace(group, columns={attack: each for attack, each in group.columns.items() if attack in kept})
            for name, group in self.groups.items()
            if name == ID or (group.is_ood and name in sets)
        }
        changes: dict[str, Any] = {} if thorough else {"trust": Trust(), "budget": None}
        versions = {name: version for name, version in info.attack_versions.items() if name in kept}
        described = {name: entry for name, entry in info.sets.items() if name in groups}
        info = replace(info, attacks=list(attacks), attack_versions=versions, sets=described, **changes)
        return replace(self, info=info, groups=groups)
