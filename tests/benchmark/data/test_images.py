"""Images as users store them."""

import struct
import subprocess
import sys
import zipfile
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from oodarena import InputError
from oodarena.data.sources import load_images
from oodarena.data.suites import find_suite

BYTES = np.random.default_rng(0).integers(256, size=(6, 8, 8, 3), dtype=np.uint8)
NCHW = BYTES.transpose(0, 3, 1, 2)


def read(source, size=None):
    return load_images(source, "the images", size)


def written(names, images=BYTES):
    for name, image in zip(names, images, strict=False):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(name)


@pytest.mark.parametrize(
    "array",
    [NCHW, BYTES / 255, (NCHW / 255).astype(np.float32), np.asfortranarray(BYTES), BYTES[::-1], BYTES.astype(int)],
)
def test_any_layout_type_and_order_is_the_same_set(array):
    np.save("a.npy", array)
    np.savez_compressed("a.npz", array)
    tensor = torch.tensor(array.copy())
    dataset = torch.utils.data.TensorDataset(tensor, torch.arange(6))
    for source in (array, "a.npy", "a.npz", tensor, dataset, torch.utils.data.DataLoader(dataset, 4)):
        assert np.array_equal(read(source).pixels(), read(BYTES).pixels())


def test_samples_nest_and_duplicates_stay():
    whole = read(np.concatenate([BYTES, BYTES[:1]]))
    assert len(whole) == 7
    assert whole[:3].hashes.tolist() == sorted(whole.hashes.tolist())[:3]


def test_normalised_images_are_refused_and_rounding_is_not():
    with pytest.raises(InputError, match="already normalised"):
        read(BYTES / 255 * 4 - 2)
    assert read(np.full((1, 3, 4, 4), -3e-8)).pixels().min() == 0


def test_a_folder_of_every_kind_of_file():
    colour, grey = Image.new("RGB", (8, 8), (200, 100, 50)), Image.new("L", (8, 8), 90)
    kinds = {
        "grey.png": grey,
        "deep.png": Image.fromarray(np.full((8, 8), 90 * 257, np.uint16)),
        "alpha.png": colour.convert("RGBA"),
        "palette.png": colour.quantize(2),
        "cmyk.jpeg": colour.convert("CMYK"),
        "LOUD.JPG": colour.resize((40, 24)),
        "crème brûlée.bmp": colour,
    }
    written([f"all/{name}" for name in kinds], kinds.values())
    for junk in (".DS_Store", "._grey.png", "notes.txt", "Thumbs.db"):
        Path("all", junk).write_bytes(b"\0\1")
    found = sorted((read("all").pixels().mean((2, 3)) * 255).tolist())
    assert np.array(found) == pytest.approx(np.array([[90] * 3] * 2 + [[200, 100, 50]] * 5), abs=2)


@pytest.mark.parametrize("classes", [["cat", "dog", "eel"], ["0", "1", "2"], ["1", "2", "10"]])
def test_class_folders_give_labels(classes):
    written([f"set/{classes[index % 3]}/{index}.png" for index in range(6)])
    assert read("set").labelled_fingerprint == read((BYTES, np.arange(6) % 3)).labelled_fingerprint


def test_broken_files_and_empty_folders_are_named():
    written(["set/a.png", "set/b.png"])
    Path("set/b.png").write_bytes(Path("set/b.png").read_bytes()[:100])
    Path("empty").mkdir()
    np.save("cut.npy", BYTES)
    Path("cut.npy").write_bytes(Path("cut.npy").read_bytes()[:500])
    Path("page.npz").write_text("<html>")
    np.save("objects.npy", np.empty((1, 2, 2), object))
    for source in ("set", "empty", "cut.npy", "page.npz", "objects.npy", "absent"):
        with pytest.raises(InputError, match={"set": "b.png"}.get(source, source)):
            read(source)


SAVINGS = {
    "clean": lambda text: text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "bom": lambda text: "\ufeff" + text,
    "blank lines": lambda text: "\n" + text.replace("\n", "  \n\n"),
    "no last newline": str.rstrip,
}


@pytest.mark.parametrize("saving", SAVINGS)
def test_lists_and_suite_files_as_editors_save_them(saving):
    names = [f"my set/image {index}.png" for index in range(6)]
    written([f"data/images_classic/{name}" for name in names])
    Path("data/lists").mkdir()
    listing = "".join(f"{name} {index % 3}\n" for index, name in enumerate(names))
    suite = 'id = "lists/my list.txt"\neps = "4/255"\n[ood]\nfar = "smooth-noise"\n'
    Path("data/lists/my list.txt").write_bytes(SAVINGS[saving](listing).encode())
    Path("data/mine.toml").write_bytes(SAVINGS[saving](suite).encode())
    found = find_suite("data/mine.toml")
    assert (found.name, found.eps, found.ood) == ("mine", 4 / 255, {"far": "smooth-noise"})
    assert read(found.id).labelled_fingerprint == read((BYTES, np.arange(6) % 3)).labelled_fingerprint


def png_bomb():
    def chunk(kind, body):
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    Path("bomb").mkdir()
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 60_000, 60_000, 8, 2, 0, 0, 0))
    Path("bomb/a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(bytes(10**6))))
    return "bomb"


def npz_bomb():
    with zipfile.ZipFile("bomb.npz", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        with archive.open("images.npy", "w") as stream:
            header = {"descr": "|u1", "fortran_order": False, "shape": (600, 1024, 1024)}
            np.lib.format.write_array_header_1_0(stream, header)
            stream.writelines([bytes(1 << 20)] * 600)
        assert archive.infolist()[0].file_size > 1 << 29
    return "bomb.npz"


def endless_list():
    Path("list.txt").write_text("a\n" * 5_000_001)
    return "list.txt"


@pytest.mark.parametrize("make", [png_bomb, npz_bomb, endless_list])
def test_input_past_a_limit_is_refused_in_little_memory(make):
    program = (
        "import resource, sys; resource.setrlimit(resource.RLIMIT_DATA, (500 << 20,) * 2)\n"
        "from oodarena.data.sources import load_images; load_images(sys.argv[1], 'images')"
    )
    last_line = subprocess.run([sys.executable, "-c", program, make()], capture_output=True, text=True).stderr
    assert "InputError" in last_line.splitlines()[-1]
    assert "limit" in last_line.splitlines()[-1]
