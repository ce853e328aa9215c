"""A finished run: per-image scores and where they came from. Reading one needs no torch."""

import hashlib
import io
import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from oodarena.base.arrays import Array
from oodarena.base.errors import InputError, require
from oodarena.base.files import require_known_format

FORMAT_VERSION = 1
PROTOCOL_VERSION = 2
INFO_FILE, SCORES_FILE, CLEAN_FILE, ADVERSARIAL_FILE = "run.json", "scores.npz", "clean.npy", "adversarial.npy"
UNFINISHED_FOLDER = "unfinished"

ID, ATTACKED_ID, ROBUST_ID, MIXED = "id", "attacked-id", "robust-id", "mixed"
ID_GROUPS = (ID, ATTACKED_ID, ROBUST_ID)
CLEAN, WORST, AUTOATTACK, CARRIED = "clean", "worst", "autoattack", "smaller-eps"
CERTIFIED, MSP_SEARCH = "certified", "race-msp"

Column = dict[str, Array]
"""One attack's results for each image: `score` and `gradients`, and where they apply `msp`, `correct` and
`selection`, which replaces the score in choosing the worst case."""


class DamagedRun(InputError):
    """A file of a run is missing, or is not the one that was written."""


@dataclass
class Trust:
    verdict: str = "unchecked"
    """trusted, untrusted or unchecked."""
    findings: list[str] = field(default_factory=list)
    escalations: list[str] = field(default_factory=list)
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
    budget: int
    seed: int
    shape: list[int]
    classes: int
    sets: dict[str, dict[str, Any]]
    """For each group of images: `n`, and the `fingerprint`, `size` and `source` of the set that it was drawn from."""
    fingerprints: dict[str, Any]
    """All that must be equal for stored scores to be used again."""
    probe: list[float]
    """Scores of the first ID images, which show changes that no fingerprint does."""
    options: dict[str, Any] = field(default_factory=dict)
    """How to load the detector again."""
    threat: str = "ball"
    quantize: bool = False
    threshold: float | None = None
    """A deployed threshold, in the score's own units."""
    about: dict[str, Any] = field(default_factory=dict)
    """What is known of the detector, for a leaderboard: `network`, `parameters`, `training data` and `paper`."""
    family: str | None = None
    noise: float = 0
    """A random detector's standard deviation."""
    notes: list[str] = field(default_factory=list)
    trust: Trust = field(default_factory=Trust)
    seconds: dict[str, float] = field(default_factory=dict)
    device: str = ""
    precision: str = "float32"
    versions: dict[str, str] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)
    protocol_version: int = PROTOCOL_VERSION


def selection(column: Column) -> Array:
    return column.get("selection", column["score"])


def winners(columns: Iterable[Column]) -> Array:
    """For each image, the index of the column that holds its worst case. The earlier one wins a tie."""
    index: Array = np.argmin([selection(column) for column in columns], axis=0)
    return index


def worst_of(columns: list[Column]) -> Column:
    chosen = winners(columns)[None]
    worst = {
        name: np.take_along_axis(np.stack([column[name] for column in columns]), chosen, 0)[0] for name in columns[0]
    }
    return worst | {"gradients": np.sum([column["gradients"] for column in columns], axis=0)}


@dataclass
class Group:
    hashes: Array
    columns: dict[str, Column]
    bounds: Column | None = None
    """Proven limits on `score` and `msp` in each image's ball. A bound is no attack, and never enters `worst`."""
    names: Array | None = None
    """The images' file names, where they came from files."""

    def column(self, attack: str) -> Column:
        if attack == CERTIFIED and self.bounds:
            return self.bounds
        return worst_of(list(self.columns.values())) if attack == WORST else self.columns[attack]

    def take(self, rows: slice | Array) -> "Group":
        columns = {
            attack: {name: values[rows] for name, values in column.items()} for attack, column in self.columns.items()
        }
        return Group(
            self.hashes[rows],
            columns,
            self.bounds and {name: values[rows] for name, values in self.bounds.items()},
            None if self.names is None else self.names[rows],
        )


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
        columns = {
            attack: {name: np.concatenate([part.columns[attack][name] for part in parts]) for name in column}
            for attack, column in parts[0].columns.items()
        }
        return Group(np.concatenate([part.hashes for part in parts]), columns)

    def images(self, file: str, group: str, rows: slice | Array) -> Array:
        """Rows of a group's clean or adversarial images. The files hold every group but `id`, in order."""
        stored = [name for name in self.info.sets if name != ID]
        first = sum(self.info.sets[name]["n"] for name in stored[: stored.index(group)])
        return np.array(np.load(self.folder / file, mmap_mode="r")[first : first + self.info.sets[group]["n"]][rows])


def packed_scores(groups: dict[str, Group]) -> dict[str, Any]:
    arrays = {f"{name}/images/hash": group.hashes for name, group in groups.items()}
    for name, group in groups.items():
        for attack, column in group.columns.items():
            arrays |= {f"{name}/{attack}/{key}": values for key, values in column.items()}
    return arrays


def read_info(folder: Path) -> RunInfo:
    path = folder / INFO_FILE
    if not path.is_file():
        require(not (folder / UNFINISHED_FOLDER).is_dir(), f"the run in {folder} is unfinished; repeat its command")
        raise InputError(f"{folder} is not a run folder: it has no {INFO_FILE}")
    try:
        fields = json.loads(path.read_bytes())
        require_known_format(fields.pop("format_version"), FORMAT_VERSION, path)
        if "identity" in fields:
            fields["fingerprints"] = fields.pop("identity")
        return RunInfo(**fields | {"trust": Trust(**fields["trust"])})
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise DamagedRun(f"{path} is damaged ({error})") from None


def require_intact(folder: Path, info: RunInfo, name: str, found: str | None) -> None:
    if found is None or found != info.files.get(name):
        raise DamagedRun(f"{folder / name} is {'damaged or was changed' if found else 'missing'}")


def read_run(folder: Path, source: str = "run") -> Run:
    info, path = read_info(folder), folder / SCORES_FILE
    content = path.read_bytes() if path.is_file() else b""
    require_intact(folder, info, SCORES_FILE, hashlib.sha256(content).hexdigest() if path.is_file() else None)
    groups: dict[str, Group] = {}
    with np.load(io.BytesIO(content)) as arrays:
        for key, values in arrays.items():
            name, attack, quantity = key.rsplit("/", 2)
            if quantity == "hash":
                groups[name] = Group(values, {})
            else:
                groups[name].columns.setdefault(attack, {})[quantity] = values
    if {name: len(group.hashes) for name, group in groups.items()} != {
        name: entry.get("n") for name, entry in info.sets.items()
    }:
        raise DamagedRun(f"{folder / INFO_FILE} is damaged: it does not list the sets in {SCORES_FILE}")
    return Run(info, groups, folder, source)
