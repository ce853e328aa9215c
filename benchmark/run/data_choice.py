"""The suite that a request means."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from oodarena.base.errors import require, require_choice
from oodarena.base.files import PathLike
from oodarena.base.options import listed
from oodarena.data.class_maps import ClassMap
from oodarena.data.pixels import parse_size
from oodarena.data.suites import SUITES, Suite, find_suite
from oodarena.loading.choice import DetectorChoice
from oodarena.loading.hubs.hub import Hub
from oodarena.loading.hubs.names import find_hub
from oodarena.store.record import ID_GROUPS, MIXED

OVERRIDING = ("id", "id_train", "size", "resize", "interpolation", "class_map")
"""The options that replace a suite's."""


@dataclass(frozen=True)
class DataChoice:
    """The options that name images."""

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


def _named(entry: str) -> tuple[str, str]:
    name, equals, source = entry.partition("=")
    if equals and not Path(entry).exists():
        require(source, f"--ood {entry} has no path; write NAME=PATH")
        return name, source
    return Path(entry).resolve().stem.removesuffix("-test"), entry


def resolve_suite(data: DataChoice, choice: DetectorChoice) -> Suite:
    path, card, own_sets = choice.checkpoint, choice.card, data.ood_sets
    hub = None if card else find_hub(choice.arch)
    if data.suite is not None:
        suite = find_suite(os.fspath(data.suite))
    elif data.id is not None:
        require(own_sets, "--id needs at least one --ood NAME=PATH, or a --suite")
        suite = Suite(size=card and card.shape)
    else:
        require(
            not card or card.suite in SUITES, f"{path} was trained on your own images; give --id and --ood, or --suite"
        )
        require(not hub, f"give the images for {choice.arch} by --id and --ood, or by --suite")
        is_shipped = choice.method and not path and choice.model is None
        require(not own_sets or card or is_shipped, "--ood needs --id, or a --suite that gives the ID images")
        suite = SUITES[card.suite if card else "fashion"]
        if own_sets:
            suite = replace(suite, name=Suite.name, ood={}, attacks=Suite.attacks)

    ood = suite.ood | own_sets
    for name in ood:
        is_free = isinstance(name, str) and name.strip() and name.isprintable() and name not in (*ID_GROUPS, MIXED)
        require(is_free, f"an OOD set cannot be named {name!r}; give it another name by --ood NAME=PATH")
    for name in (wanted := listed(data.sets)):
        require_choice("OOD set", name, ood)
    if hub and suite.name in SUITES:
        suite = replace(suite, size=None)
    changes = {name: getattr(data, name) for name in OVERRIDING if getattr(data, name) is not None}
    suite = replace(suite, ood={name: ood[name] for name in ood if name in wanted or not wanted}, **changes)
    if hub:
        suite = _as_the_hub_has_it(suite, hub, choice)
    _ = suite.resizing  # A misspelt option is refused before any image is read.
    return suite


def _as_the_hub_has_it(suite: Suite, hub: Hub, choice: DetectorChoice) -> Suite:
    """For whatever the user has not set. Another size keeps the share of the image that the crop takes."""
    own = hub.preprocessing
    size = own.shape if suite.size is None else (own.shape[0], *parse_size(suite.size))[-3:]
    growth = [size[axis] / own.shape[axis] for axis in (1, 2)]
    scales = growth if len(own.resize) == 2 else [max(size[1:]) / max(own.shape[1:])]
    resize = [math.floor(side * scale + 1e-6) for side, scale in zip(own.resize, scales, strict=False)]
    # Fine-tuned weights have classes of their own.
    names = hub.class_names if suite.class_map is None and not choice.checkpoint else []
    return replace(
        suite,
        size=size,
        resize=(resize or None) if suite.resize is None else suite.resize,
        interpolation=suite.interpolation or own.interpolation,
        class_map=ClassMap(dict(enumerate(names)), str(choice.hub), is_offered=True) if names else suite.class_map,
        crop_rounds_down=own.crop_rounds_down,
    )
