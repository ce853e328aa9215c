"""Which output of a model each class name means."""

import json
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from oodarena.base.errors import InputError, require
from oodarena.base.text_files import read_text
from oodarena.data import limits
from oodarena.data.image_set import ImageSet
from oodarena.data.labels import NO_LABEL, Labelling

NOT_CLASSES = "none"
NUMBERED_LINES = (r"(?P<number>\d{1,9})[\s,;:.]+(?P<name>.+)", r"(?P<name>.+?)[\s,;:]+(?P<number>\d{1,9})")
SYNONYM_BREAK = r",|(?<=^n\d{8})\s"


@dataclass(frozen=True)
class ClassMap:
    names: dict[int, str]
    """Empty if the folders are not classes. A name may be several, as in `n01440764 tench, Tinca tinca`."""
    source: str
    is_offered: bool = False
    """Whether it came with the model. Then the folders need not follow it."""

    @property
    def count(self) -> int | None:
        """K, if the map names every class."""
        return len(self.names) if self.names and max(self.names) == len(self.names) - 1 else None

    def numbers_of(self, folder: str) -> list[int]:
        exact, whole, synonyms = self._tables
        return exact.get(folder) or whole.get(_plain(folder)) or synonyms.get(_plain(folder), [])

    @cached_property
    def _tables(self) -> list[dict[str, list[int]]]:
        tables: list[dict[str, list[int]]] = [defaultdict(list) for _ in range(3)]
        for number, name in self.names.items():
            spellings = {name}, {_plain(name)}, set(map(_plain, re.split(SYNONYM_BREAK, name)))
            for table, keys in zip(tables, spellings, strict=True):
                for key in keys:
                    table[key].append(number)
        return tables


def _plain(name: str) -> str:
    """A folder cannot be named `T-shirt/top`, and macOS stores accents apart from their letters."""
    return re.sub(r"[\W_]+", " ", unicodedata.normalize("NFKC", name)).strip().casefold() or name


def read_class_map(given: Any) -> ClassMap:
    """A file of lines or JSON, `none`, a list of names, or a mapping between names and numbers."""
    if isinstance(given, ClassMap):
        return given
    if not isinstance(given, str | os.PathLike):
        return ClassMap(_numbered(given, "the class map"), "the class map")
    if given == NOT_CLASSES:
        return ClassMap({}, NOT_CLASSES)
    path = Path(given).expanduser()
    text = read_text(path, "class map", limits.CLASS_MAP_BYTES).strip()
    try:
        is_json = path.suffix.lower() == ".json" or text.startswith(("[", "{"))
        content = json.loads(text) if is_json else _from_lines(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}") from None
    return ClassMap(_numbered(content, path), str(path))


def _from_lines(text: str) -> object:
    lines = [line.strip().strip(",;\"' \t") for line in text.splitlines() if not line.lstrip().startswith("#")]
    lines = [line for line in lines if line]
    for pattern in NUMBERED_LINES:
        found = [match for line in lines if (match := re.fullmatch(pattern, line))]
        names = {int(match["number"]): match["name"].strip("\"'") for match in found}
        if sorted(names) == list(range(len(lines))):
            return names
        if list(names) == list(range(1, len(lines) + 1)):
            return [f"{name}, {line}" for name, line in zip(names.values(), lines, strict=True)]
    return lines


def _numbered(content: Any, subject: object) -> dict[int, str]:
    complaint = f"{subject} must list class names in the order of the outputs, or pair each name with its number"
    pairs: list[tuple[Any, Any]]
    if isinstance(content, Mapping):
        content = content.get("id2label", content)
        require(isinstance(content, Mapping), complaint)
        name_first = all(isinstance(value, int | np.integer) for value in content.values())
        pairs = [pair[::-1] if name_first else pair for pair in content.items()]
    else:
        require(isinstance(content, Sequence | np.ndarray) and not isinstance(content, str), complaint)
        pairs = list(enumerate(content))
    names: dict[int, list[str]] = defaultdict(list)
    for number, name in pairs:
        require(re.fullmatch(r"\d{1,9}", str(number)) and not isinstance(name, Mapping | None), complaint)
        names[int(number)] += map(str, name) if isinstance(name, list | tuple) else [str(name)]
    require(names, f"{subject} names no classes")
    return {number: ", ".join(names[number]) for number in sorted(names)}


def labelled_by(images: ImageSet, class_map: ClassMap | None, subject: object) -> ImageSet:
    """Give each image the number of its folder's name. Arrays and lists have numbers already."""
    if class_map is None:
        return images
    unlabelled = replace(images, labels=np.full(len(images), NO_LABEL), labelling=Labelling())
    if not class_map.names:
        return unlabelled
    if not images.labelling.from_folders or images.names is None:
        return images
    paths = [name.split("/")[:-1] for name in images.names.tolist()]
    levels = [{path[level] for path in paths if level < len(path)} for level in range(max(map(len, paths)))]
    shares = [np.mean([bool(class_map.numbers_of(name)) for name in level]) for level in levels]
    if not any(shares) and not images.labelling.counted and (images.is_labelled or class_map.is_offered):
        return images
    require(levels, f"{subject} has no class folders for {class_map.source} to name")
    level = int(np.argmax(shares))
    if complaint := _mismatch(levels[level], class_map, subject):
        require(class_map.is_offered, complaint)
        if len(images.labelling.counted) == class_map.count and shares[level] < 0.5:
            return images
        return replace(unlabelled, labelling=Labelling(doubt=complaint))
    numbers = {name: class_map.numbers_of(name)[0] for name in levels[level]}
    labels = np.array([numbers[path[level]] if level < len(path) else NO_LABEL for path in paths])
    return replace(images, labels=labels, labelling=Labelling(mapped_by=class_map.source))


def _mismatch(folders: set[str], class_map: ClassMap, subject: object) -> str:
    remedy = "rename the folder, or give a --class-map with the folders' names (`none` if they are not classes)"
    for folder in sorted(folders):
        numbers = class_map.numbers_of(folder)
        if len(numbers) > 1:
            return f"the folder {folder!r} of {subject} fits the outputs {numbers} of {class_map.source}; {remedy}"
        if not numbers:
            near = "".join(f", which has {name!r}" for name in get_close_matches(folder, class_map.names.values(), 1))
            return f"the folder {folder!r} of {subject} is not a class of {class_map.source}{near}; {remedy}"
    return ""
