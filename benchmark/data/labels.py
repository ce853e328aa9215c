"""Labels from the names of folders and of arrays."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

NO_LABEL = -1
LABEL_NAMES = ("labels", "label", "targets", "y", "arr_1")
LIKE_A_LABEL = re.compile(r"label|target|class|(^|_)ys?($|_)|^y(test|val|train)|(test|val|train)y$", re.IGNORECASE)
IMAGE_NAMES = ("image", "img", "data", "pixel_values")


@dataclass(frozen=True)
class Labelling:
    """How a set's labels were arrived at."""

    from_folders: bool = False
    counted: tuple[str, ...] = ()
    """The class folders, if they were numbered by their order. One that is missing shifts the rest."""
    empty: tuple[str, ...] = ()
    mapped_by: str = ""
    doubt: str = ""
    """Why the labels cannot be relied on, then a semicolon and the remedy."""


def label_key(keys: Iterable[str], subject: object) -> tuple[str | None, Labelling]:
    """Which of `keys`, each of which holds one number for each image, is the label."""
    keys = list(keys)
    likely = [key for key in LABEL_NAMES if key in keys][:1] or [key for key in keys if LIKE_A_LABEL.search(key)]
    if len(likely) == 1 or not keys:
        return next(iter(likely), None), Labelling()
    doubt = f"the labels of {subject} may be {' or '.join(likely or keys)}; store them under the name 'labels'"
    return None, Labelling(doubt=doubt)


def folder_labels(files: Sequence[str], folders: Sequence[str], subject: object) -> tuple[list[int], Labelling]:
    """Both lists are of paths below `subject`. A folder that stands alone is passed through."""
    inside = defaultdict(list)
    for folder in folders:
        parent, _, name = folder.rpartition("/")
        inside[f"{parent}/" if parent else ""].append(name)
    top = ""
    while len(inside[top]) == 1 and all(file.startswith(f"{top}{inside[top][0]}/") for file in files):
        top += f"{inside[top][0]}/"
    classes, paths = inside[top], [file[len(top) :].split("/", 2) for file in files]
    loose = [file for file, path in zip(files, paths, strict=True) if len(path) == 1]
    if len(classes) < 2 or len(loose) == len(files):
        return [NO_LABEL] * len(files), Labelling(from_folders=True)
    if loose:
        doubt = (
            f"{subject} has {len(loose):,} image(s), such as {loose[0]}, beside its class folders, so no image has a "
            "label; move them into their classes, or give --class-map none if the folders are not classes"
        )
        return [NO_LABEL] * len(files), Labelling(from_folders=True, doubt=doubt)

    doubt, below = "", [set(inside[f"{top}{name}/"]) for name in classes]
    if all(len(path) > 2 for path in paths) and len(below[0] & below[1]) > 1:
        doubt = (
            f"the classes of {subject} may be its folders ({', '.join(classes[:2])}) or those inside them "
            f"({', '.join(sorted(below[0])[:2])}); name one inner folder, or list the classes by --class-map"
        )
    numbers, counted = _class_numbers(classes)
    empty = tuple(sorted(set(classes) - {path[0] for path in paths}))
    return [numbers[path[0]] for path in paths], Labelling(True, counted, empty, doubt=doubt)


def _class_numbers(folders: list[str]) -> tuple[dict[str, int], tuple[str, ...]]:
    """Folders named 0, 1, 2 and so on are those classes. Other names count in sorted order, as in torchvision."""
    names = sorted(folders)
    if all(name.isdecimal() for name in names):
        if min(map(int, names)) == 0:
            return {name: int(name) for name in names}, ()
        names.sort(key=int)
    return {name: number for number, name in enumerate(names)}, tuple(names)
