"""Which image files a folder or an OpenOOD image list holds."""

import hashlib
import os
import re
from dataclasses import dataclass, field, replace
from pathlib import Path

from oodarena.base.errors import InputError, require
from oodarena.data import limits
from oodarena.data.image_files import is_image
from oodarena.data.labels import NO_LABEL, Labelling, folder_labels

OPENOOD_IMAGE_FOLDERS = ("", "images_classic", "images_largescale")


@dataclass(frozen=True)
class Listing:
    root: Path
    names: list[str]
    labels: list[int]
    labelling: Labelling = field(default_factory=Labelling)

    def at_most(self, count: int | None) -> "Listing":
        """Chosen by file name, so that nothing else is decoded and every machine takes the same."""
        if count is None or count >= len(self.names):
            return self
        keys = [hashlib.sha256(os.fsencode(name)).digest() for name in self.names]
        rows = sorted(sorted(range(len(keys)), key=keys.__getitem__)[:count])
        return replace(self, names=[self.names[row] for row in rows], labels=[self.labels[row] for row in rows])


def list_folder(folder: Path) -> Listing:
    files: list[str] = []
    folders: list[str] = []
    visited = set()
    for parent, children, names in os.walk(folder, onerror=_raise, followlinks=True):
        visited.add(Path(parent).resolve())
        children[:] = sorted(
            child
            for child in children
            if not child.startswith((".", "__MACOSX", "__pycache__")) and Path(parent, child).resolve() not in visited
        )
        above = "".join(f"{part}/" for part in Path(parent).relative_to(folder).parts)
        folders += [above + child for child in children]
        files += [above + name for name in sorted(names) if not name.startswith(".") and is_image(f"{parent}/{name}")]
        limits.check_count(len(files), folder)
    require(files, f"{folder} has no images, such as PNG or JPEG files")
    return Listing(folder, files, *folder_labels(files, folders, folder))


def _raise(error: OSError) -> None:
    raise error


def read_list(path: Path, image_root: Path | None) -> Listing:
    """Each line is a path and, if known, a class number."""
    require(path.stat().st_size <= limits.LIST_BYTES, f"{path} is past the limit of {limits.LIST_BYTES >> 20} MiB")
    names, labels = [], []
    try:
        with path.open(encoding="utf-8-sig") as stream:
            limits.check_count(sum(block.count("\n") for block in iter(lambda: stream.read(1 << 20), "")), path)
            stream.seek(0)
            for line in iter(lambda: stream.readline(limits.LINE_CHARACTERS + 1), ""):
                require(
                    len(line) <= limits.LINE_CHARACTERS,
                    f"{path} has a line past the limit of {limits.LINE_CHARACTERS} characters",
                )
                require("\0" not in line, f"{path} is not UTF-8 text; save it as UTF-8")
                if line.strip() and not line.lstrip().startswith("#"):
                    *before, last = line.strip().rsplit(None, 1)
                    labelled = before and re.fullmatch(r"-?\d{1,9}", last)
                    names.append((before[0] if labelled else line.strip()).strip('"').replace("\\", "/"))
                    labels.append(int(last) if labelled else NO_LABEL)
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    require(names, f"{path} lists no images")
    nearby = [base / folder for base in path.absolute().parents[:3] for folder in OPENOOD_IMAGE_FOLDERS]
    root = image_root or next((root for root in (*nearby, Path()) if os.path.isfile(root / names[0])), None)  # noqa: PTH113
    if root is None:
        raise InputError(f"{path} lists {names[0]!r}, which is not beside it; name the images' folder by --image-root")
    return Listing(root, names, labels)
