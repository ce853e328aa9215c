"""What makes two runs the same, for reuse, for ranking and for the gate."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from oodarena.attacks.registry import battery_name
from oodarena.base.arrays import Array
from oodarena.base.radius import format_radius
from oodarena.store.record import ATTACKED_ID, ID, ID_ATTACK, ID_GROUPS, ROBUST_ID, Run, RunInfo

NOISE_DEVIATIONS = 7
GROUP_OPTIONS = {ATTACKED_ID: "--attack-id", ROBUST_ID: "--robust-accuracy"}


class Setting(NamedTuple):
    value: str
    tag: str
    """How a folder's name says it."""
    ranks: bool
    """Whether runs must share it to be ranked together."""


class Obstacle(NamedTuple):
    """Why stored work cannot grow into the wanted run."""

    phrase: str
    """What the stored work has."""
    tag: str | None
    """What sets the wanted run apart, for its folder's name. None where it supersedes the stored work."""


@dataclass(frozen=True)
class Identity:
    detector: dict[str, str]
    settings: dict[str, Setting]
    """What every attack's results depend on."""
    samples: dict[str, tuple[str, int]]
    """For each group, the fingerprint of its set and the number of images taken."""
    battery: tuple[str, ...]
    versions: dict[str, str]
    budget: int | None
    reduced: tuple[str, ...]

    @classmethod
    def of(cls, info: RunInfo) -> "Identity":
        images, eps = info.sets[ID]["fingerprint"], format_radius(info.eps)
        smaller = ",".join(map(format_radius, info.smaller_radii)) or "none"
        pixels = "8-bit" if info.quantize else "float"
        settings = {
            "ID images": Setting(images, f"id{images[:6]}", True),
            "threat": Setting(info.threat, info.threat, True),
            "norm": Setting(info.norm, info.norm, True),
            "eps": Setting(eps, radius_tag(info.eps), True),
            "pixels": Setting(pixels, pixels, True),
            "seed": Setting(str(info.seed), f"attack-seed{info.seed}", False),
            "smaller radii": Setting(smaller, "curve" if info.smaller_radii else "alone", False),
            "ID labels": Setting(info.id_labels, f"labels{info.id_labels[:6]}", False),
        }
        samples = {name: (entry["fingerprint"], entry["n"]) for name, entry in info.sets.items()}
        return cls(
            info.fingerprints,
            settings,
            samples,
            tuple(info.attacks),
            info.attack_versions,
            info.budget,
            tuple(info.reduced),
        )

    @property
    def protocol(self) -> dict[str, str]:
        """All that runs must share to be ranked together, or for one to be another's baseline."""
        ood = sorted(name for name in self.samples if name not in ID_GROUPS)
        attacks = {*self.battery, *[ID_ATTACK] * (ATTACKED_ID in self.samples)}
        return {
            **{name: setting.value for name, setting in self.settings.items() if setting.ranks},
            "OOD sets": ", ".join(ood),
            "OOD images": " ".join(self.samples[name][0] for name in ood),
            "attacks": battery_name(self.battery) or "none",
            "attack versions": ",".join(f"{name}@{self.versions.get(name)}" for name in sorted(attacks)),
            "budget": str(self.budget or "none"),
        }

    def obstacles(self, wanted: "Identity") -> list[Obstacle]:
        """Nothing, if the wanted run is this one with more images, sets or attacks."""
        return [*self.conflicts(wanted), *self._surplus(wanted)]

    def conflicts(self, wanted: "Identity") -> Iterator[Obstacle]:
        for name in wanted.detector | self.detector:
            if self.detector.get(name) != wanted.detector.get(name):
                yield Obstacle(f"other {name}", None)
        for name, version in self.versions.items():
            if wanted.versions.get(name, version) != version:
                yield Obstacle(f"another version of {name} ({name}@{version})", None)
        for name, setting in self.settings.items():
            is_implied = name == "ID labels" and self.settings["ID images"] != wanted.settings["ID images"]
            if setting != wanted.settings[name] and not is_implied:
                phrase = f"other {name}" if name.startswith("ID") else f"{name} {setting.value}"
                yield Obstacle(phrase, wanted.settings[name].tag)
        for name in sorted({*self.reduced} ^ {*wanted.reduced}):
            if name in self.versions and name in wanted.versions:
                stored, asked = ("reduced", "float32") if name in self.reduced else ("float32", "reduced")
                yield Obstacle(f"precision {stored}", asked)
        if self.budget and wanted.budget and self.budget != wanted.budget:
            yield Obstacle(f"--budget {self.budget}", f"budget{wanted.budget}")
        for name, (images, _) in wanted.samples.items():
            if name not in ID_GROUPS and self.samples.get(name, [images])[0] != images:
                yield Obstacle(f"other images in {name}", f"{name}{images[:6]}")

    def _surplus(self, wanted: "Identity") -> Iterator[Obstacle]:
        ood = [name for name in wanted.samples if name not in ID_GROUPS]
        for name, (_, n) in self.samples.items():
            if name in GROUP_OPTIONS and name not in wanted.samples:
                yield Obstacle(GROUP_OPTIONS[name], f"no{GROUP_OPTIONS[name][1:]}")
            elif name not in wanted.samples:
                yield Obstacle(f"the set {name} too", "+".join(ood))
            elif name != ID and n > wanted.samples[name][1]:
                yield Obstacle(f"more images (-n {n})", f"n{max(wanted.samples[each][1] for each in ood)}")
        if dropped := [name for name in self.battery if name not in wanted.battery]:
            tag = battery_name(wanted.battery).replace(",", "+")
            yield Obstacle(f"other attacks ({','.join(dropped)}); name those too to add to it", tag)
        elif self.samples.keys() <= wanted.samples.keys():
            for name in self.versions.keys() - wanted.versions.keys():
                yield Obstacle(f"the column {name} too", f"no-{name}")

    def covers(self, wanted: "Identity") -> bool:
        """For a run without obstacles: whether nothing is left to do."""
        return (self.samples, self.battery, self.versions) == (wanted.samples, wanted.battery, wanted.versions)


def radius_tag(eps: float) -> str:
    return "eps" + format_radius(eps).replace("/", "of")


def score_slack(id_scores: Array, noise: float) -> float:
    """How far another device or batch shape moves a score, or a random detector's next draw."""
    finite = id_scores[np.isfinite(id_scores)]
    return 1e-3 * float(finite.std(dtype=np.float64) if len(finite) else 0) + NOISE_DEVIATIONS * math.sqrt(2) * noise


def scores_agree(stored: Array, fresh: Array, slack: float) -> Array:
    return np.isclose(stored, fresh, rtol=1e-4, atol=slack)


def protocol(run: Run) -> dict[str, str]:
    return Identity.of(run.info).protocol


def differences(runs: Sequence[Run]) -> dict[str, str]:
    """Each part in which the runs' protocols differ, with a phrase. One that follows from another is left out."""
    protocols, found = [protocol(run) for run in runs], dict[str, str]()
    for name in protocols[0]:
        values = list(dict.fromkeys(entry[name] for entry in protocols))
        if name == "attack versions":
            shared = set.intersection(*(set(value.split(",")) for value in values))
            values = [",".join(part for part in value.split(",") if part not in shared) or "none" for value in values]
        cause = {"OOD images": "OOD sets", "attack versions": "attacks", "budget": "attacks"}.get(name)
        if len(values) > 1 and cause not in found:
            found[name] = f"data ({name})" if name.endswith("images") else f"{name} ({' against '.join(values)})"
    return found


def on_common_images(runs: Sequence[Run]) -> list[Run]:
    """Samples of one set nest, so the common images are the first of each."""
    sizes = {
        name: min(len(run.groups[name].hashes) for run in runs if name in run.groups)
        for run in runs
        for name in run.groups
    }
    order = [name for name in sizes if name not in ID_GROUPS] + list(ID_GROUPS)
    return [
        replace(run, groups={name: run.groups[name].take(slice(sizes[name])) for name in order if name in run.groups})
        for run in runs
    ]
