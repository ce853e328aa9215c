"""From `timm:NAME` or `hf:NAME` to a model on a hub or in a folder."""

import os
from functools import cache
from pathlib import Path

from oodarena.base.errors import require
from oodarena.loading.hubs.from_timm import Timm
from oodarena.loading.hubs.from_transformers import Transformers
from oodarena.loading.hubs.hub import Hub

HUBS: dict[str, type[Hub]] = {"timm": Timm, "hf": Transformers}


def hub_reference(arch: object) -> str | None:
    """`arch` with any folder made absolute, if it names a model on a hub."""
    kind, _, name = str(arch).partition(":")
    if not isinstance(arch, str) or kind not in HUBS:
        return None
    require(name, f"--arch {kind}: needs a model's name or folder, such as timm:resnet18.a1_in1k")
    folder = Path(name).expanduser()
    return f"{kind}:{os.fspath(folder.absolute()) if folder.is_dir() else name}"


def find_hub(arch: object) -> Hub | None:
    reference = hub_reference(arch)
    if reference is None:
        return None
    kind, _, name = reference.partition(":")
    # A folder may change between two runs in one process.
    return HUBS[kind](name) if Path(name).is_dir() else _on_a_hub(kind, name)


@cache
def _on_a_hub(kind: str, name: str) -> Hub:
    return HUBS[kind](name)
