"""Fetches a data set's archive, and keeps each split as one .npz of 32×32 images."""

import shutil
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np
from torchvision import datasets
from torchvision.datasets.utils import check_integrity, extract_archive

from oodarena.base.errors import InputError, require
from oodarena.base.files import holding, replacing
from oodarena.data.catalogue import DOWNLOADS, cache_path, data_folder
from oodarena.data.fetching import fetch
from oodarena.data.pixels import Shape
from oodarena.data.sources import load_images

SHAPE = Shape(3, 32, 32)


class ISUN:
    """The archive of the ODIN paper, which neither library lists."""

    url = "https://www.dropbox.com/s/raw/ssz7qxfqae0cca5/iSUN.tar.gz"
    filename, tgz_md5 = "iSUN.tar.gz", "be77b0f2c26fda898afac5f99645ee70"


class Places365:
    """torchvision's small validation images. pytorch-ood's copy has no checksum."""

    filename, tgz_md5 = datasets.Places365._IMAGES_META["val", True]
    url = datasets.Places365._BASE_URL + filename


def download(name: str, quiet: bool = False) -> None:
    _, filename, _ = archive = _archive_of(name)
    # One folder for each archive, so that a killed download is resumed and then cleared away.
    scratch = data_folder() / f".download-{filename}"
    with holding(data_folder() / f".{filename}.lock", cache_path(name), wait=True):
        if cache_path(name).is_file():
            return
        file, unpacked = _obtained(name, scratch, quiet), scratch / "unpacked"
        if file.suffix == ".mat":
            unpacked = file.parent
        else:
            extract_archive(file, unpacked)
        splits = [other for other, entry in DOWNLOADS.items() if entry.dataset == DOWNLOADS[name].dataset]
        for split in sorted(splits, key=name.__eq__):  # The wanted one is last, since it marks the job as done.
            if _archive_of(split) == archive and not cache_path(split).is_file():
                _keep(split, unpacked, quiet)
        shutil.rmtree(scratch, ignore_errors=True)


def _archive_of(name: str) -> tuple[str, str, str]:
    """Its address, its file name and its MD5."""
    dataset, split = resolve_name(DOWNLOADS[name].dataset), DOWNLOADS[name].arguments.get("split")
    url, filename, md5 = dataset.split_list[split] if split else (dataset.url, dataset.filename, dataset.tgz_md5)
    return url, filename, md5


def _obtained(name: str, scratch: Path, quiet: bool) -> Path:
    url, filename, md5 = _archive_of(name)
    by_hand = data_folder() / filename
    if by_hand.is_file():
        require(check_integrity(by_hand, md5), f"{by_hand} does not have the checksum md5 {md5}; replace or remove it")
        return by_hand
    try:
        fetch(url, md5, scratch / filename, quiet)
    except (OSError, ValueError) as error:
        if not any(file.stat().st_size for file in scratch.glob("*.part")):
            shutil.rmtree(scratch, ignore_errors=True)
        cause = error if isinstance(error, OSError) else "what arrived has the wrong checksum"
        raise InputError(
            f"cannot download {filename} (md5 {md5}) from {url}: {cause}. "
            f"Repeat the command to go on, or put a copy by hand at {by_hand}, or the images as {cache_path(name)}"
        ) from None
    return scratch / filename


def _keep(name: str, unpacked: Path, quiet: bool) -> None:
    entry = DOWNLOADS[name]
    source = unpacked / entry.folder if entry.folder else resolve_name(entry.dataset)(unpacked, **entry.arguments)
    images = load_images(source, name, SHAPE, quiet=quiet, most_files=entry.most)
    labels: dict[str, Any] = {} if entry.folder else {"labels": images.labels}
    with replacing(cache_path(name)) as file:
        np.savez(file, images=images.levels().transpose(0, 2, 3, 1), **labels)
