"""Suites: which images are ID, which are OOD, and the threat model."""

from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from oodarena.base.errors import require, require_choice
from oodarena.base.radius import parse_fraction
from oodarena.base.text_files import read_toml
from oodarena.data.catalogue import is_named
from oodarena.data.class_maps import NOT_CLASSES
from oodarena.data.resizing import Resizing


@dataclass(frozen=True)
class Suite:
    name: str = "custom"
    id: Any = None
    ood: dict[str, Any] = field(default_factory=dict)
    id_train: Any = None
    outliers: Any = None
    classes: int | None = None
    size: Any = None
    norm: str = "linf"
    eps: float = 8 / 255
    n: int | str = 256
    attacks: str = "fast"
    resize: Any = None
    interpolation: str | None = None
    class_map: Any = None
    crop_rounds_down: bool = False

    @property
    def resizing(self) -> Resizing:
        return Resizing.parse(self.resize, self.interpolation, self.crop_rounds_down)


def _natural(name: str, source: str, classes: int, ood: dict[str, str]) -> Suite:
    images = (f"{source}-test", ood, f"{source}-train", "tinyimagenet-train")
    return Suite(name, *images, classes, "3x32x32", attacks="standard")


SCENES = {name: f"{name}-test" for name in ("places365", "lsun-crop", "lsun-resize", "isun", "textures")}
SUITES = {
    suite.name: suite
    for suite in (
        Suite(
            "fashion",
            "fashion-test",
            {"mnist": "mnist-digits", "photos": "photo-crops", "noise": "smooth-noise"},
            "fashion-train",
            "blobs",
            classes=10,
            size="1x28x28",
            eps=0.1,
            n=128,
            attacks="standard",
        ),
        _natural(
            "cifar10-lite", "cifar10", 10, {"cifar100": "cifar100-test", "isun": "isun-test", "noise": "smooth-noise"}
        ),
        _natural("cifar10", "cifar10", 10, {**SCENES, "svhn": "svhn-balanced"}),
        _natural("cifar100", "cifar100", 100, {**SCENES, "svhn": "svhn-balanced"}),
        _natural("svhn", "svhn", 10, {**SCENES, "cifar10": "cifar10-test", "cifar100": "cifar100-test"}),
    )
}
VALUE_TYPES: dict[str, Any] = {
    "ood": dict,
    "classes": int,
    "size": (int, str, list),
    "resize": (int, str, list),
    "class_map": (str, list, dict),
    "crop_rounds_down": bool,
    "eps": (int, float, str),
    "n": (int, str),
}


def find_suite(name: str | Path) -> Suite:
    if str(name).lower().endswith(".toml"):
        return _read_suite(Path(name).expanduser())
    require_choice("suite", str(name), [*SUITES, "FILE.toml"])
    return SUITES[str(name)]


def _read_suite(path: Path) -> Suite:
    settings = {key.replace("-", "_"): value for key, value in read_toml(path, "suite file").items()}
    for key, value in settings.items():
        require_choice(f"key in {path},", key, (known.name for known in fields(Suite)))
        require(isinstance(value, VALUE_TYPES.get(key, str)), f"{path}: {key} cannot be {value!r}")
    require("id" in settings and settings.get("ood"), f"{path} needs `id` and an [ood] table with at least one set")

    def located(source: object) -> str | Path:
        require(isinstance(source, str), f"{path}: an OOD set is a path or a data set's name, not {source!r}")
        return str(source) if is_named(source) else path.parent / Path(str(source)).expanduser()

    settings |= {key: located(settings[key]) for key in ("id", "id_train", "outliers") if key in settings}
    if isinstance(settings.get("class_map"), str) and settings["class_map"] != NOT_CLASSES:
        settings["class_map"] = located(settings["class_map"])
    settings["ood"] = {name: located(source) for name, source in settings["ood"].items()}
    settings["eps"] = parse_fraction(settings.get("eps", Suite.eps))
    suite = Suite(**{"name": path.stem, **settings})
    require(suite.name not in SUITES, f"{path}: {suite.name} is a built-in suite; give yours another `name`")
    return suite
