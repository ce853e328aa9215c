"""Labels from folders, keys and class maps."""

import json
import unicodedata
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from oodarena import InputError
from oodarena.data.class_maps import labelled_by, read_class_map
from oodarena.data.sources import load_images
from oodarena.data.suites import find_suite

IMAGES = np.random.default_rng(0).integers(256, size=(4, 4, 4), dtype=np.uint8)


def tree(*names):
    """A name that ends in a slash is an empty folder."""
    for number, name in enumerate(names):
        Path("set", name.rpartition("/")[0]).mkdir(parents=True, exist_ok=True)
        if not name.endswith("/"):
            Image.fromarray(IMAGES[number % 4]).save(f"set/{name}", "png")
    return load_images("set", "")


def labels_of(images):
    return dict(zip(images.names.tolist(), images.labels.tolist(), strict=True))


@pytest.mark.parametrize(
    "expected",
    [
        {"a/1.png": 0, "b/": None, "c/1.png": 2},
        {"val/images/a/1.png": 0, "val/images/b/x/1.png": 1},
        {"0/1.png": 0, "7/1.png": 7},
        {"a/images/1.png": 0, "b/images/1.png": 1, ".ipynb_checkpoints/": None},
        {"1.png": -1, "more/2.png": -1},
        {"1.png": -1, "logs/": None, "plots/": None},
    ],
)
def test_folders_give_these_labels_and_names(expected):
    images = tree(*expected)
    assert labels_of(images) == {name: label for name, label in expected.items() if label is not None}
    assert not images.labelling.doubt


def test_folders_that_can_be_read_in_two_ways_are_doubted():
    split = tree("test/cat/1.png", "test/dog/1.png", "train/cat/1.png", "train/dog/1.png")
    assert "(test, train) or those inside them (cat, dog)" in split.labelling.doubt
    settled = labelled_by(split, read_class_map(["dog", "cat"]), "set")
    assert (labels_of(settled)["train/cat/1.png"], settled.labelling.doubt) == (1, "")
    assert "such as loose.png" in tree("loose.png").labelling.doubt


@pytest.mark.parametrize("key", ["y_test", "test_labels", "Y", "target", "classes", "fine_label"])
def test_labels_under_other_keys(key):
    expected = load_images((IMAGES, np.arange(4)), "").labelled_fingerprint
    np.savez("set.npz", x_test=IMAGES, weights=np.ones(4), **{key: np.arange(4)})
    rows = [{"img": image, key: label} for label, image in enumerate(IMAGES)]
    assert load_images("set.npz", "").labelled_fingerprint == load_images(rows, "").labelled_fingerprint == expected


@pytest.mark.parametrize("keys", [["fine_labels", "coarse_labels"], ["category"]])
def test_keys_that_may_be_labels_are_named(keys):
    np.savez("set.npz", images=IMAGES, **dict.fromkeys(keys, np.arange(4)))
    images = load_images("set.npz", "")
    assert not images.is_labelled
    assert " or ".join(keys) in images.labelling.doubt


NAMES = ["T-shirt/top", "crème brûlée", "n01440764 tench, Tinca tinca", "101"]
MAPS = {
    "lines.txt": "\n".join(NAMES),
    "windows.txt": "\ufeff# classes\r\n" + "  \r\n\r\n".join(NAMES) + "\r\n",
    "numbered.txt": "".join(f"{number}: {NAMES[number]}\n" for number in (3, 0, 1, 2)),
    "from one.txt": "".join(f"{number} {name}\n" for number, name in enumerate(NAMES, 1)),
    "names first.csv": "".join(f'"{name}",{number}\n' for number, name in enumerate(NAMES)),
    "list.json": json.dumps(NAMES),
    "class_to_idx.json": json.dumps({name: number for number, name in reversed([*enumerate(NAMES)])}),
    "config.json": json.dumps({"model_type": "vit", "id2label": dict(enumerate(NAMES))}),
    "keras.json": json.dumps(
        {number: name.split(" ", 1) if number == 2 else [name] for number, name in enumerate(NAMES)}
    ),
}


@pytest.mark.parametrize("name", MAPS)
def test_class_maps_as_people_keep_them(name):
    Path(name).write_bytes(MAPS[name].encode())
    Path("mine.toml").write_text(f'id = "set"\nclass-map = "{name}"\n[ood]\nfar = "set"')
    class_map = read_class_map(find_suite("mine.toml").class_map)
    folders = {"t-shirt_top": 0, unicodedata.normalize("NFD", "crème brûlée"): 1, "n01440764": 2, "tench": 2, "101": 3}
    images = labelled_by(tree(*(f"{folder}/1.png" for folder in folders)), class_map, "set")
    assert (labels_of(images), class_map.count) == ({f"{folder}/1.png": folders[folder] for folder in folders}, 4)


def test_what_a_class_map_cannot_settle_is_named():
    images = tree("crane/1.png", "dog/1.png")
    for given, wanted in (
        (["crane", "crane", "dog"], r"'crane' of set fits the outputs \[0, 1\]"),
        (["crane", "dogs"], "'dog' of set is not a class of the class map, which has 'dogs'"),
        ({"crane": "bird"}, "must list class names"),
        ("absent.txt", "does not exist"),
        ([], "names no classes"),
    ):
        with pytest.raises(InputError, match=wanted):
            labelled_by(images, read_class_map(given), "set")
    assert not labelled_by(images, read_class_map("none"), "set").is_labelled
    assert labels_of(labelled_by(images, read_class_map({"dog": 207, "crane": 134}), "set"))["dog/1.png"] == 207
