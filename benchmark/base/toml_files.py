"""TOML files that users write."""

import tomllib
from pathlib import Path
from typing import Any

from oodarena.base.errors import InputError, require

MOST_BYTES = 1 << 20


def read_toml(path: Path, kind: str) -> dict[str, Any]:
    require(path.is_file(), f"the {kind} {path} does not exist")
    require(path.stat().st_size <= MOST_BYTES, f"{path} is past the limit of 1 MiB for a {kind}")
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f'{path} is not valid TOML: {error}. Text and fractions go in quotes: eps = "8/255"') from None
