"""Images that would silently come out blank, cropped or missing, and how images are resized."""

import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from torchvision import transforms

from oodarena import InputError
from oodarena.data import generated
from oodarena.data.pixels import Shape
from oodarena.data.resizing import Resizing
from oodarena.data.sources import load_images
from oodarena.data.suites import Suite, find_suite
from oodarena.run.data_choice import DataChoice
from oodarena.run.inputs import load_inputs

RANDOM = np.random.default_rng(0)
GREY = RANDOM.integers(256, size=(5, 8, 8), dtype=np.uint8)


def read(source, size=None, **options):
    return load_images(source, "the images", size, **options)


def folder(images, suffix=".png", **options):
    Path("set").mkdir(exist_ok=True)
    for number, image in enumerate(images):
        (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(f"set/{number}{suffix}", **options)
    return "set"


def deep_colour_png(images):
    """Pillow cannot write these."""

    def chunk(kind, body):
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    Path("set").mkdir(exist_ok=True)
    for number, image in enumerate(images):
        rows = b"".join(b"\0" + row.repeat(3).astype(">u2").tobytes() for row in image)
        parts = {b"IHDR": struct.pack(">IIBBBBB", 8, 8, 16, 2, 0, 0, 0), b"IDAT": zlib.compress(rows), b"IEND": b""}
        Path(f"set/{number}.png").write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, parts, parts.values())))
    return "set"


DEEP = {
    "array": lambda values: values,
    "big-endian array": lambda values: values.astype(">u2"),
    "png": folder,
    "colour png": deep_colour_png,
    "tiff": lambda values: folder(values, ".tif"),
    "32-bit tiff": lambda values: folder(values.astype(np.int32), ".tif"),
    "data set": lambda values: [Image.fromarray(image) for image in values],
}


@pytest.mark.parametrize("kind", DEEP)
def test_16_bits_are_read_only_if_they_are_used(kind):
    with pytest.raises(InputError, match=r"16 or 32 bits.*nearly black"):
        read(DEEP[kind](GREY.astype(np.uint16)))
    one_dark = np.concatenate([GREY[:1] // 64, GREY[1:]])
    assert read(DEEP[kind](one_dark.astype(np.uint16) * 257), "1x8x8").fingerprint == read(one_dark).fingerprint


def test_32_bit_values_are_not_clipped():
    with pytest.raises(InputError, match=r"0\.tif has 32-bit values"):
        read(folder(GREY.astype(np.int32) << 16, ".tif"))


def with_palette_alpha(image):
    drawing = Image.frombytes("P", (8, 8), image.tobytes())
    drawing.putpalette([0] * 768)
    drawing.info["transparency"] = bytes(range(256))
    return drawing


@pytest.mark.parametrize(
    "make",
    [
        lambda: np.stack([0 * GREY] * 3 + [GREY], -1),
        lambda: folder(np.stack([0 * GREY] * 3 + [GREY], -1)),
        lambda: folder(np.stack([0 * GREY + 255, GREY], -1)),
        lambda: folder(map(with_palette_alpha, GREY)),
    ],
)
def test_a_drawing_in_the_alpha_channel_is_named(make):
    with pytest.raises(InputError, match="all in its alpha channel"):
        read(make())


def test_a_picture_keeps_its_colours_whatever_its_alpha():
    assert read(folder(np.stack([GREY] * 3 + [GREY[::-1]], -1)), "1x8x8").fingerprint == read(GREY).fingerprint


@pytest.mark.parametrize(
    ("suffix", "options"),
    [
        (".avif", {"quality": 100}),
        (".jp2", {}),
        (".tga", {}),
        (".pcx", {}),
        ("", {"format": "png"}),
        (".png_1", {"format": "png"}),
    ],
)
def test_no_image_file_is_passed_over(suffix, options):
    folder(GREY[:1], ".bmp")
    found = read(folder(GREY, suffix, **options), "1x8x8")
    in_order = found[np.argsort(found.names)]
    assert len(found) == 6
    assert np.abs(in_order.levels()[-4:, 0].astype(int) - GREY[1:]).max() <= 2


def test_a_format_that_cannot_be_read_is_named():
    Path(folder(GREY), "phone.HEIC").write_bytes(b"\0\0\0\x18ftypheic" + bytes(50))
    with pytest.raises(InputError, match=r"phone\.HEIC"):
        read("set")


def test_a_colour_file_among_grey_ones_is_named():
    folder([*GREY[:3], Image.fromarray(GREY[3]).convert("RGB"), GREY[4]])
    with pytest.raises(InputError, match=r"such as 3\.png.*--size 1x8x8"):
        read("set")
    assert read("set", "1x8x8").fingerprint == read(GREY).fingerprint


@pytest.mark.parametrize("suffix", [".png", ".tif", ".webp", ".jpg"])
def test_photographs_are_measured_after_turning(suffix):
    upright = np.linspace(0, 255, 12 * 8).reshape(1, 12, 8).astype(np.uint8)
    (exif := Image.Exif())[0x0112] = 6
    found = read(
        folder(np.rot90(upright, axes=(1, 2)), suffix, exif=exif, **{"quality": 100} if suffix in ".webp.jpg" else {})
    )
    assert found.shape[1:] == (12, 8)
    assert np.abs(found.levels()[0, 0].astype(int) - upright[0]).max() <= 4


@pytest.mark.parametrize("interpolation", ["nearest", "bilinear", "bicubic", "lanczos"])
@pytest.mark.parametrize("resize", [None, 37, (30, 41)])
def test_resizing_gives_the_bytes_of_torchvision_on_pillow_images(resize, interpolation):
    sizes = [(24, 24), *RANDOM.integers(15, 100, (12, 2))]
    images = [Image.fromarray(RANDOM.integers(256, size=(*size, 3), dtype=np.uint8)) for size in sizes]
    method = transforms.InterpolationMode(interpolation)
    theirs = transforms.Compose([transforms.Resize(resize or 24, method), transforms.CenterCrop(24)])
    found = read(folder(images), 24, resizing=Resizing.parse(resize, interpolation))
    assert found.fingerprint == read(np.stack([theirs(image) for image in images])).fingerprint


def test_floats_are_resized_without_rounding():
    ramp = np.linspace(0, 0.01, 16, dtype=np.float32) * np.ones((1, 16, 1), np.float32)
    assert read(ramp, 8).pixels()[0, 0, 0, 1:-1] == pytest.approx(ramp[0, 0].reshape(8, 2).mean(1)[1:-1], abs=1e-7)


def test_preprocessing_in_a_suite_file_and_what_it_refuses():
    Path("mine.toml").write_text('id = "set"\nsize = 6\nresize = 7\ninterpolation = "Bicubic"\n[ood]\nfar = "set"')
    folder(GREY)
    inputs = load_inputs(DataChoice(), find_suite("mine.toml"), True)
    expected = np.stack([Image.fromarray(image).resize((7, 7), Image.Resampling.BICUBIC) for image in GREY])[:, :6, :6]
    assert inputs.id.fingerprint == inputs.ood["far"].fingerprint == read(expected).fingerprint
    with pytest.raises(InputError, match="smaller than the crop"):
        read("set", 8, resizing=Resizing((7,)))
    with pytest.raises(InputError, match="Did you mean bicubic"):
        Resizing.parse(None, "cubic")


def test_large_noise_is_made_only_as_far_as_the_sample_goes(monkeypatch):
    made, smooth = [], generated._smooth
    monkeypatch.setattr(generated, "_smooth", lambda *given: made.append(1) or smooth(*given))
    inputs = load_inputs(DataChoice(), Suite(id=GREY, ood={"noise": "smooth-noise"}, size=64), True)
    noise = inputs.ood["noise"]
    assert inputs.describe("noise", 4)["size"] == 2000
    few = noise[:4]
    assert len(made) <= 5
    assert np.array_equal(noise[:9][:4].pixels(), few.pixels())
    assert np.array_equal(few.levels()[0], next(generated.smooth_noise(Shape(1, 64, 64))))


def test_a_share_of_the_files_is_chosen_by_name_and_not_by_content():
    chosen = sorted(read(folder(GREY), most_files=3).names)
    assert len(chosen) == 3
    assert sorted(read(folder(255 - GREY), most_files=3).names) == chosen
