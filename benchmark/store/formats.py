"""A run's record and scores, to and from their files."""

import hashlib
import io
import json
from collections.abc import Iterable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from oodarena.base.errors import InputError, require
from oodarena.base.files import digest, file_digest, replacing, require_known_format, write_json
from oodarena.store.migration import column_name, info_from_format_1
from oodarena.store.record import (
    ADVERSARIAL_FILE,
    CERTIFIED,
    CLEAN_FILE,
    ID_GROUPS,
    IMAGE_FILES,
    INFO_FILE,
    SCORES_FILE,
    UNFINISHED_FOLDER,
    DamagedRun,
    Group,
    Run,
    RunInfo,
    Trust,
    run_file,
)

FORMAT_VERSION = 2
IMAGES = "images"
"""In the place of an attack's name, for what is known of the images themselves."""


def write_record(folder: Path, info: RunInfo, groups: dict[str, Group], others: Iterable[str] = ()) -> RunInfo:
    """Write the scores, and last the record, which vouches for them and for the `others` files in the folder."""
    arrays: dict[str, Any] = {}
    for name, group in groups.items():
        images = {"hash": group.hashes} | ({} if group.names is None else {"name": group.names.astype(str)})
        for attack, column in {IMAGES: images, **group.columns, CERTIFIED: group.bounds or {}}.items():
            arrays |= {f"{name}/{attack}/{key}": values for key, values in column.items()}
    with replacing(folder / SCORES_FILE) as stream:
        np.savez(stream, **arrays)
    info = replace(info, files={name: file_digest(folder / name) for name in (SCORES_FILE, *others)})
    fields = {"format_version": FORMAT_VERSION, **asdict(info)}
    write_json(folder / INFO_FILE, fields | {"seal": digest(fields)})
    return info


def is_sealed(folder: Path) -> bool | None:
    """Whether the record is as it was written. None for format 1, which has no seal."""
    fields = json.loads(run_file(folder, INFO_FILE).read_bytes())
    return None if fields["format_version"] == 1 else fields.pop("seal", None) == digest(fields)


def info_from(fields: dict[str, Any]) -> RunInfo:
    return replace(RunInfo(**fields), trust=Trust(**fields["trust"]))


def read_info(folder: Path) -> RunInfo:
    path = run_file(folder, INFO_FILE)
    if not path.is_file():
        require(not (folder / UNFINISHED_FOLDER).is_dir(), f"the run in {folder} is unfinished; repeat its command")
        raise InputError(f"{folder} is not a run folder: it has no {INFO_FILE}")
    try:
        fields = json.loads(path.read_bytes())
        require_known_format(version := fields.pop("format_version"), FORMAT_VERSION, path)
        fields.pop("seal", None)
        return info_from(info_from_format_1(fields) if version == 1 else fields)
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise DamagedRun(f"{path} is damaged ({error})") from None


def read_run(folder: Path, source: str = "run") -> Run:
    info, path = read_info(folder), run_file(folder, SCORES_FILE)
    content = path.read_bytes() if path.is_file() else b""
    _require_intact(folder, info, SCORES_FILE, hashlib.sha256(content).hexdigest() if path.is_file() else None)
    stored: dict[str, dict[str, dict[str, Any]]] = {}
    with np.load(io.BytesIO(content)) as arrays:
        for key, values in arrays.items():
            name, attack, quantity = key.rsplit("/", 2)
            stored.setdefault(name, {}).setdefault(column_name(attack, info.attacks), {})[quantity] = values
    groups = {}
    for name, columns in stored.items():
        images, bounds = columns.pop(IMAGES), columns.pop(CERTIFIED, None)
        for column in columns.values():
            if "correct" in column:  # Format 1 has accuracies only where every image has a label.
                column.setdefault("labelled", np.ones_like(column["correct"]))
        groups[name] = Group(images["hash"], columns, bounds, images.get("name"), name not in ID_GROUPS)
    sizes = {name: len(group.hashes) for name, group in groups.items()}
    if sizes != {name: entry.get("n") for name, entry in info.sets.items()}:
        raise DamagedRun(f"{folder / INFO_FILE} is damaged: it does not list the sets in {SCORES_FILE}")
    run = Run(info, groups, folder, source)
    if not all(attack in group.columns for group in run.ood.values() for attack in info.attacks):
        raise DamagedRun(f"{folder / INFO_FILE} is damaged: it names attacks that are not in {SCORES_FILE}")
    return run


def check_images(run: Run) -> None:
    for name in IMAGE_FILES:
        if name in (CLEAN_FILE, ADVERSARIAL_FILE, *run.info.files):
            path = run_file(run.folder, name)
            _require_intact(run.folder, run.info, name, file_digest(path) if path.is_file() else None)


def _require_intact(folder: Path, info: RunInfo, name: str, found: str | None) -> None:
    if found is None or found != info.files.get(name):
        raise DamagedRun(f"{folder / name} is {'damaged or was changed' if found else 'missing'}")
