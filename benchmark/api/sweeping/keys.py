"""The keys of a sweep, the values that each takes, and where its paths start."""

import inspect
import re
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from types import UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

from oodarena.api.compare import Options
from oodarena.api.train import train
from oodarena.base.errors import require, require_choice
from oodarena.data.catalogue import is_named
from oodarena.run.request import Request
from oodarena.training.recipe import Recipe

Table = dict[str, Any]
TRAIN, COMPARE, VARIANT = "train", "compare", "variant"
PATHS = ("checkpoint", "id", "id_train", "outliers", "image_root", "class_map", "out", "output", "plots")
NAMED_PATHS = ("ood", "adversarial")
CODE = ("detector", "model", "arch", "score", "attacks")
WORDS = {bool: "true or false", int: "a whole number", float: "a number", str: "a text in quotes"}


@cache
def run_keys() -> Table:
    """Each with its type."""
    return {name: hint for name, hint in get_type_hints(Request).items() if name != "_"}


@cache
def job_keys() -> Table:
    """The options of `bench train` that are not of the recipe."""
    parameters = inspect.signature(train).parameters.values()
    return {part.name: part.annotation for part in parameters if part.kind is not part.VAR_KEYWORD}


@cache
def train_keys() -> Table:
    wider = {float: float | str}
    recipe = {name: wider.get(hint, hint) for name, hint in get_type_hints(Recipe).items()}
    return job_keys() | recipe | {"arch": Any, "milestones": Any}


@cache
def compare_keys() -> Table:
    return get_type_hints(Options) | {"format": str, "output": str | Path, "plots": str | Path}


def table(given: object, place: str) -> Table:
    """`attack-id` and `attack_id` are one key."""
    require(isinstance(given, Mapping), f"{place} must be a table of options, not {given!r}")
    assert isinstance(given, Mapping)
    found = {str(key).replace("-", "_"): value for key, value in given.items()}
    require(len(found) == len(given), f"{place} has a key twice, once with - and once with _")
    return found


def require_known(key: str, known: Mapping[str, Any], place: str) -> None:
    homes = {
        "above the first table": run_keys(),
        f"under [{TRAIN}]": train_keys(),
        f"under [{COMPARE}]": compare_keys(),
    }
    home = next((where for where, keys in homes.items() if key in keys), None)
    require(key in known or not home, f"{key} is no key of {place}; it goes {home}")
    require_choice(f"key in {place},", key, known)


def require_type(key: str, value: object, hint: Any, place: str) -> None:
    hints = get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)
    kinds = [get_origin(each) or each for each in hints]
    if Any in kinds:
        fits = key not in (*CODE, *PATHS, *NAMED_PATHS) or not isinstance(value, int | float)
    else:
        fits = bool in kinds if isinstance(value, bool) else isinstance(value, (*kinds, *[int] * (float in kinds)))
    wanted = " or ".join(word for kind, word in WORDS.items() if kind in kinds) or WORDS[str]
    require(fits, f"{place}: {key} cannot be {value!r}; it takes {wanted}")


def located(options: Table, folder: Path) -> Table:
    """Paths start from the sweep file's folder, as those of a suite file do."""

    def path(value: Any) -> Any:
        return str(folder / Path(value).expanduser()) if isinstance(value, str) and not is_named(value) else value

    def named(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {name: path(source) for name, source in value.items()}
        if isinstance(value, list):
            return [*map(named, value)]
        name, equals, source = value.partition("=") if isinstance(value, str) else ("", "", "")
        return f"{name}={path(source)}" if equals else path(value)

    def code(value: Any) -> Any:
        if isinstance(value, list):
            return [*map(code, value)]
        is_text = isinstance(value, str)
        return re.sub(r"[^,\s][^,]*?\.py(?=:)", lambda found: path(found[0]), value) if is_text else value

    def suite(value: Any) -> Any:
        return path(value) if str(value).lower().endswith(".toml") else value

    readers = (
        dict.fromkeys(PATHS, path) | dict.fromkeys(NAMED_PATHS, named) | dict.fromkeys(CODE, code) | {"suite": suite}
    )
    return {
        key: readers[key](value) if key in readers and folder != Path() else value for key, value in options.items()
    }
