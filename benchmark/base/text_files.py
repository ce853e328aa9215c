"""The small text files that users write."""

import tomllib
from pathlib import Path
from typing import Any

from oodarena.base.errors import InputError, require

MOST_TOML_BYTES = 1 << 20


def read_text(path: Path, kind: str, most_bytes: int) -> str:
    require(path.is_file(), f"the {kind} {path} does not exist")
    require(path.stat().st_size <= most_bytes, f"{path} is past the limit of {most_bytes >> 20} MiB for a {kind}")
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8")
    return text


def read_toml(path: Path, kind: str) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path, kind, MOST_TOML_BYTES))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f'{path} is not valid TOML: {error}. Text and fractions go in quotes: eps = "8/255"') from None
