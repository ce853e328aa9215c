"""Fetches a data set through torchvision, checks it, and keeps it as one .npz of 32×32 images."""

import tempfile
from http.client import HTTPException
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np
from torchvision import datasets
from torchvision.datasets.utils import check_integrity, download_url, extract_archive

from oodarena.base.errors import InputError, require
from oodarena.base.files import holding, replacing
from oodarena.data.arrays import from_dataset
from oodarena.data.catalogue import DOWNLOADS, cache_path, data_folder
from oodarena.data.image_files import from_folder
from oodarena.data.image_set import ImageSet
from oodarena.data.pixels import Shape

SHAPE = Shape(3, 32, 32)


class ISUN:
    """The archive of the ODIN paper, which neither library lists."""

    url = "https://www.dropbox.com/s/raw/ssz7qxfqae0cca5/iSUN.tar.gz"
    filename, tgz_md5 = "iSUN.tar.gz", "be77b0f2c26fda898afac5f99645ee70"


class Places365:
    """torchvision's small validation images. pytorch-ood's copy has no checksum."""

    filename, tgz_md5 = datasets.Places365._IMAGES_META["val", True]
    url = datasets.Places365._BASE_URL + filename


def download(name: str) -> None:
    entry, target = DOWNLOADS[name], cache_path(name)
    dataset = resolve_name(entry.dataset)
    with holding(target.with_name(f".{name}.lock"), target, wait=True):
        if target.is_file():
            return
        with tempfile.TemporaryDirectory(prefix=".download-", dir=data_folder()) as scratch:
            archive = _fetch(name, dataset, Path(scratch))
            if archive.suffix != ".mat":
                extract_archive(archive, scratch)
            stream = (
                from_folder(Path(scratch, entry.folder))
                if entry.folder
                else from_dataset(dataset(scratch, **entry.arguments), name)
            )
            images = ImageSet.collect(stream.read(SHAPE), SHAPE, name)[: entry.most]
        labels: dict[str, Any] = {} if entry.folder else {"labels": images.labels}
        with replacing(target) as file:
            np.savez(file, images=images.levels().transpose(0, 2, 3, 1), **labels)


def _fetch(name: str, dataset: Any, scratch: Path) -> Path:
    split = DOWNLOADS[name].arguments.get("split")
    url, filename, md5 = dataset.split_list[split] if split else (dataset.url, dataset.filename, dataset.tgz_md5)
    by_hand = data_folder() / filename
    if by_hand.is_file():
        require(check_integrity(by_hand, md5), f"{by_hand} does not have the checksum md5 {md5}; replace or remove it")
        (scratch / filename).symlink_to(by_hand.absolute())
        return scratch / str(filename)
    try:
        download_url(url, scratch, filename, md5)
    except (OSError, RuntimeError, HTTPException) as error:
        cause = "what arrived has the wrong checksum" if isinstance(error, RuntimeError) else error
        raise InputError(
            f"cannot download {filename} (md5 {md5}) from {url}: {cause}. "
            f"Put a copy by hand at {by_hand}, or the images as {cache_path(name)}"
        ) from None
    return scratch / str(filename)
