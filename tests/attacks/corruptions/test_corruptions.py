"""Each corruption against its definition, by scipy, matplotlib, Pillow or a closed form."""

import io
import math

import numpy as np
import pytest
import torch
from matplotlib.colors import hsv_to_rgb, rgb_to_hsv
from PIL import Image
from scipy import ndimage, stats

from oodarena.attacks.corruptions import CORRUPTIONS, ORIGINS
from oodarena.attacks.corruptions.applying import corrupted, each_corrupted
from oodarena.attacks.corruptions.blur import streaked
from oodarena.attacks.corruptions.chance import Chance
from oodarena.attacks.corruptions.weather import plasma, snow

LEVEL = 1.01 / 255
SMOOTH = ndimage.gaussian_filter(np.random.default_rng(0).random((24, 3, 32, 32)), (0, 0, 1.2, 1.2))
PICTURES = (torch.from_numpy(0.5 + 4 * (SMOOTH - 0.5)).clamp(0, 1).float() * 255).round() / 255
GREY = torch.full((24, 3, 32, 32), 128 / 255)
EVERY_SEVERITY = pytest.mark.parametrize("severity", range(1, 6))


def applied(name, severity, images=PICTURES):
    return corrupted(images, range(len(images)), ORIGINS.index((name, severity))).numpy()


def constants(name, severity):
    return CORRUPTIONS[name].severities[severity - 1]


@EVERY_SEVERITY
def test_the_noises_have_their_variances(severity):
    (sigma,), (photons,), (factor,) = (constants(f"{kind}-noise", severity) for kind in ("gaussian", "shot", "speckle"))
    for kind, deviation in {"gaussian": sigma, "shot": math.sqrt(0.5 / photons), "speckle": 0.5 * factor}.items():
        noisy = applied(f"{kind}-noise", severity, GREY)
        assert (noisy.mean(), noisy.std()) == pytest.approx((0.502, deviation), rel=0.02)
    salted, (share,) = applied("impulse-noise", severity, GREY), constants("impulse-noise", severity)
    assert [(salted == 0).mean(), (salted == 1).mean()] == pytest.approx([share / 2] * 2, rel=0.15)


@EVERY_SEVERITY
def test_gaussian_and_defocus_blur_are_scipys(severity):
    (sigma,), (radius, soft) = constants("gaussian-blur", severity), constants("defocus-blur", severity)
    blurred = ndimage.gaussian_filter(PICTURES.numpy(), sigma, mode="nearest", axes=(2, 3))
    assert applied("gaussian-blur", severity) == pytest.approx(blurred, abs=LEVEL)
    disc = (np.hypot(*np.mgrid[-2:3, -2:3]) <= radius).astype(float)
    kernel = ndimage.gaussian_filter(disc / disc.sum(), soft, radius=1, mode="constant")
    defocused = ndimage.convolve(PICTURES.numpy(), kernel[None, None])
    assert np.abs(applied("defocus-blur", severity) - defocused)[..., 2:-2, 2:-2].max() <= LEVEL


def test_glass_moves_pixels_a_short_way_and_loses_none():
    columns = (torch.arange(32) / 255).expand(24, 1, 32, 32)
    moved = applied("glass-blur", 1, columns)
    assert np.array_equal(np.sort(moved.reshape(24, -1)), np.sort(columns.reshape(24, -1)))
    assert np.abs(moved - columns.numpy()).max() == pytest.approx(2 / 255, abs=1e-6)


def test_motion_draws_a_point_out_into_half_a_bell():
    point = torch.zeros(24, 1, 32, 32)
    point[..., 16, 20] = 1
    bell = stats.norm.pdf(np.arange(13), scale=2)
    assert streaked(point[:1], torch.zeros(1), 6, 2)[0, 0, 16, 8:21].flip(0) == pytest.approx(
        bell / bell.sum(), abs=1e-6
    )
    _, _, rows, columns = applied("motion-blur", 5, point).nonzero()
    assert (np.abs(rows - 16) <= 20 - columns).all()


@EVERY_SEVERITY
def test_zoom_is_the_mean_of_scipys_zooms(severity):
    image, (most,) = PICTURES[0, 0].numpy(), constants("zoom-blur", severity)
    factors = [1, *np.arange(1, most + 0.005, 0.01)]
    zooms = [ndimage.affine_transform(image, [1 / z] * 2, 15.5 * (1 - 1 / z), order=1) for z in factors]
    assert applied("zoom-blur", severity)[0, 0] == pytest.approx(np.mean(zooms, 0), abs=LEVEL)


@EVERY_SEVERITY
def test_colour_changes_are_matplotlibs(severity):
    images = torch.cat([PICTURES[:3], GREY[:1], 0 * GREY[:1]])
    hsv = rgb_to_hsv(images.permute(0, 2, 3, 1).numpy())
    (brighter,), (factor, offset) = constants("brightness", severity), constants("saturate", severity)
    brightened, saturated = hsv + np.array([0, 0, brighter]), hsv * [1, factor, 1] + [0, offset, 0]
    for name, changed in {"brightness": brightened, "saturate": saturated}.items():
        assert (
            np.abs(applied(name, severity, images) - hsv_to_rgb(changed.clip(0, 1)).transpose(0, 3, 1, 2)).max()
            <= LEVEL
        )
    flatter, (gain,) = applied("contrast", severity), constants("contrast", severity)
    assert flatter.std((2, 3)) == pytest.approx(gain * PICTURES.numpy().std((2, 3)), rel=0.01)
    assert flatter.mean((2, 3)) == pytest.approx(PICTURES.numpy().mean((2, 3)), abs=LEVEL)


@EVERY_SEVERITY
def test_jpeg_and_pixelate(severity):
    Image.fromarray((255 * PICTURES[0]).round().byte().permute(1, 2, 0).numpy()).save(
        file := io.BytesIO(), "jpeg", quality=constants("jpeg", severity)[0]
    )
    assert np.array_equal(np.rint(255 * applied("jpeg", severity)[0]).transpose(1, 2, 0), Image.open(file))
    distinct_columns = np.unique(applied("pixelate", severity)[0, 0], axis=1).shape[1]
    assert distinct_columns == int(32 * constants("pixelate", severity)[0])


@EVERY_SEVERITY
def test_elastic_moves_the_centre_no_further_than_its_constants(severity):
    size, _, shift = constants("elastic", severity)
    ramp = (torch.arange(32) * 8 / 255).expand(24, 1, 32, 32)
    moves = np.abs(applied("elastic", severity, ramp) - ramp.numpy())[..., 15:17, 15:17] * 255 / 8 / 32
    assert shift / 3 < moves.max() <= 1.1 * shift + size


@EVERY_SEVERITY
def test_fog_and_frost_lie_between_their_weights(severity):
    (weight, _), fogged = constants("fog", severity), applied("fog", severity, GREY)
    assert fogged.max((1, 2, 3)) == pytest.approx(0.502, abs=LEVEL)
    assert fogged.min((1, 2, 3)) == pytest.approx(0.502**2 / (0.502 + weight), abs=LEVEL)
    kept, weight = constants("frost", severity)
    texture = (applied("frost", severity, GREY) - kept * 0.502) / weight
    assert 0 < texture.min() < 0.4 and 0.9 < texture.max() <= 1.02


def test_plasma_is_rougher_at_a_slower_decay():
    steps = [plasma(GREY, Chance(range(24), GREY.device), decay).diff().abs().mean() for decay in (3, 2, 1.5)]
    assert steps == sorted(steps)


@pytest.mark.parametrize("severity", [1, 2])
def test_snow_adds_the_mass_of_its_cut_normal_twice(severity):
    mean, sigma, _, cut, _, _, kept = constants("snow", severity)
    flakes = (
        snow(torch.zeros(64, 1, 64, 64), Chance(range(64), GREY.device), *constants("snow", severity)) - (1 - kept) / 2
    )
    assert flakes.mean() == pytest.approx(2 * stats.norm(mean, sigma).expect(lb=cut), rel=0.05)


def test_water_brightens_and_mud_covers():
    wet, muddy = applied("spatter", 3, GREY) - 128 / 255, applied("spatter", 5, GREY)
    assert wet.min() > -1e-6
    assert wet.max((0, 2, 3)) == pytest.approx(np.minimum(0.5 * np.array([175, 238, 238]) / 255, 0.498), abs=LEVEL)
    assert muddy.min((0, 2, 3)) == pytest.approx(np.array([63, 42, 20]) / 255, abs=2 * LEVEL)


@pytest.mark.parametrize("name", sorted(set(CORRUPTIONS) - {"glass-blur", "saturate", "elastic", "spatter", "snow"}))
def test_distortion_grows_with_severity(name):
    distortions = [np.abs(applied(name, severity) - PICTURES.numpy()).mean() for severity in range(1, 6)]
    assert distortions[-1] > 1.2 * distortions[0]
    assert name in ("frost", "motion-blur") or distortions == sorted(distortions)


@pytest.mark.parametrize("shape", [(1, 28, 28), (3, 5, 9), (3, 1, 1), (1, 40, 3)])
def test_any_size_gives_8_bit_images_that_ignore_their_batch_mates(shape):
    images = torch.randint(256, (3, *shape), generator=torch.Generator().manual_seed(0)) / 255
    for origin in range(len(ORIGINS)):
        together = corrupted(images, [5, 6, 7], origin)
        assert together.shape == images.shape
        assert torch.equal(together, (together * 255).round().clamp(0, 255) / 255)
        alone = each_corrupted(images, [5, 6, 7], torch.tensor([0, origin, 1]))[1]
        assert (alone - together[1]).abs().max() <= LEVEL
