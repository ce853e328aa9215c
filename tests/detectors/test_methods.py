"""Each training loss against its formula, worked out with NumPy on a linear network."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.special import logsumexp, softmax
from scipy.stats import entropy
from torch.nn.functional import binary_cross_entropy_with_logits as bce

from oodarena.attacks.threats import Linf
from oodarena.base.hardware import seeded
from oodarena.detectors.methods import load_method
from oodarena.detectors.methods.atd import ATD
from oodarena.detectors.methods.method import pseudo_labels
from oodarena.detectors.methods.step import Step, TrainingAttack
from oodarena.detectors.networks.build import PixelInput
from oodarena.training.batches import augmented, mined
from oodarena.training.recipe import Recipe, preset_recipe
from tests.support import random_images, random_network

EPS = 0.05
X, O, LABELS = random_images(4) / 2 + 0.25, random_images(8, 1) / 2 + 0.25, [0, 1, 1, 0]  # noqa: E741
SLOPES, OFFSETS = np.array([6.0, -4.0, -9.0, -1.0]), np.array([1.0, 0.0, 8.0, -3.0])
"""Logits depend on the mean pixel alone, so an attack ends at one of two known images. The third output leads."""


def step_for(outputs, warmed_up=True):
    def model(images):
        return (images.mean((1, 2, 3))[:, None] * torch.tensor(SLOPES) + torch.tensor(OFFSETS))[:, :outputs].float()

    attacker, generator = TrainingAttack(Linf(EPS), EPS, 10, 20), torch.Generator().manual_seed(0)
    return Step(X, torch.tensor(LABELS), O, 2, attacker, warmed_up, generator, model, model, model)


def loss_of(method, outputs, warmed_up=True):
    return float(load_method(method).loss(step_for(outputs, warmed_up)))


def logits(images, outputs, shift=0):
    return ((images.mean((1, 2, 3)).numpy() + EPS * np.array(shift))[:, None] * SLOPES + OFFSETS)[:, :outputs]


def ce(z, labels):
    return np.mean(logsumexp(z, 1) - z[np.arange(len(z)), labels])


def uniform(z):
    return np.mean(logsumexp(z, 1) - z.mean(1))


def test_plain():
    assert loss_of("plain", 2) == pytest.approx(ce(logits(X, 2), LABELS), rel=1e-5)


def test_oe():
    assert loss_of("oe", 2) == pytest.approx(ce(logits(X, 2), LABELS) + uniform(logits(O, 2)) / 2, rel=1e-5)


def test_acet():
    outliers = uniform(logits(O[:4], 2)) + uniform(logits(O[4:], 2, +1))
    assert loss_of("acet", 2) == pytest.approx(ce(logits(X, 2), LABELS) + outliers / 2, rel=1e-5)


def test_in_out():
    expected = ce(logits(X, 2, [-1, 1, 1, -1]), LABELS) + uniform(logits(O[:4], 2, +1))
    assert loss_of("in-out", 2) == pytest.approx(expected, rel=1e-5)


def test_atom():
    outliers = ce(logits(O[:4], 3), 2) + ce(logits(O[4:], 3, +1), 2)
    assert loss_of("atom", 3) == pytest.approx(ce(logits(X, 3), LABELS) + outliers / 2, rel=1e-5)


def test_ssl():
    assert loss_of("ssl", 3) == pytest.approx(ce(logits(X, 3), LABELS) + 5 * ce(logits(O, 3), 2), rel=1e-5)


def test_diting_before_and_after_the_warm_up():
    clean, outliers = ce(logits(X, 3), LABELS), ce(logits(O[:4], 3), 2) + ce(logits(O[:4], 3, +1), 2)
    attacked = ce(logits(X, 3, [-1, 1, 1, -1]), 2)
    assert loss_of("ours", 3, warmed_up=False) == pytest.approx(clean + outliers / 2, rel=1e-5)
    assert loss_of("diting", 3) == pytest.approx((clean + attacked + outliers) / 2, rel=1e-5)


def recorded(step, **changes):
    """The step, and the list that gets the images of its learning pass."""
    step, seen = replace(step, **changes), []
    return replace(step, learning=lambda images: seen.extend(images.split(4)) or step.learning(images)), seen


def test_halo():
    step, groups = recorded(step_for(2), stages={"teacher": lambda x: torch.eye(2)[[1, 1, 0, 0]]})
    found = float(load_method("halo").loss(step))
    x_shift, o_shift = (((groups[row] - clean).mean((1, 2, 3)) / EPS).numpy() for row, clean in ((1, X), (4, O[:4])))
    assert abs(np.r_[x_shift, o_shift]) == pytest.approx(1, abs=1e-4)

    def kl(images, shift):
        return entropy(softmax(logits(images, 2), 1), softmax(logits(images, 2, shift), 1), axis=1).mean()

    expected = ce(logits(X, 2), LABELS) + 2 * uniform(logits(O[:4], 2)) + 3 * (kl(X, x_shift) + 2 * kl(O[:4], o_shift))
    assert found == pytest.approx(expected + ce(logits(X, 2, 2 * x_shift), [1, 1, 0, 0]) / 2, rel=1e-5)


def test_atd_gives_each_player_the_gradient_of_its_own_loss():
    with seeded(0, X.device):
        network = ATD(random_network(2), X.shape[1:], width=16)
    step, groups = recorded(step_for(2), learning=network, frozen=network, model=PixelInput(network, None))
    noise = []
    with network.generator.register_forward_pre_hook(lambda _, inputs: noise.append(inputs[0])):
        load_method("atd").loss(step).backward()

    def realness(images):
        return network.discriminator(network.classifier[:-1](images))

    x, o = groups
    assert (realness(x) < realness(X)).all() and (realness(o) > realness(O[:4])).all()
    d_fake, real = network.discriminator(network.generator(noise[0])), torch.ones(4, 1)
    losses = {
        network.discriminator: bce(realness(x), real) + (bce(realness(o), 0 * real) + bce(d_fake, 0 * real)) / 2,
        network.generator: bce(d_fake, real),
    }
    for player, loss in losses.items():
        for weight, expected in zip(
            player.parameters(), torch.autograd.grad(loss, [*player.parameters()], retain_graph=True), strict=True
        ):
            assert weight.grad == pytest.approx(expected, abs=1e-6)
    assert not any(weight.requires_grad for weight in network.classifier.parameters())


def test_pseudo_labels_keep_a_leading_reject_class_and_else_draw_one():
    labels = pseudo_labels(torch.eye(5).repeat(200, 1), 2, torch.Generator().manual_seed(0)).view(200, 5)
    assert (labels[:, 2:] == torch.tensor([2, 3, 4])).all()
    assert labels[:, :2].flatten().bincount().tolist() == pytest.approx([0, 0, 133, 133, 133], abs=30)


def test_mining_keeps_a_quarter_from_the_quantile_on():
    outliers = torch.arange(80, dtype=torch.uint8).view(-1, 1, 1, 1)
    assert mined(outliers, 20, 0.125, torch.flatten, torch.Generator()).tolist() == list(range(10, 30))


def test_augmentation_gives_every_shift_and_mirror_and_nothing_else():
    image = torch.arange(1, 17, dtype=torch.uint8).view(1, 1, 4, 4)
    padded = torch.nn.functional.pad(image, (1, 1, 1, 1))[0, 0]
    crops = [padded[top : top + 4, left : left + 4] for top in range(3) for left in range(3)]
    found = augmented(image.repeat(400, 1, 1, 1), Recipe(crop_padding=1), torch.Generator().manual_seed(0))
    assert {str(one[0].tolist()) for one in (found * 255).round().byte()} == {
        str(view.tolist()) for crop in crops for view in (crop, crop.flip(1))
    }


@pytest.mark.parametrize(("suite", "warm_up"), [("cifar10", 100), ("cifar100", 100), ("svhn", 10)])
def test_the_paper_preset_is_the_papers(suite, warm_up):
    recipe = preset_recipe("paper", suite, "ours", "linf", 8 / 255)
    assert (recipe.arch, recipe.epochs, recipe.warm_up) == ("wrn-40-4", 200, warm_up)
    assert (recipe.attack_step, recipe.id_attack_steps, recipe.outlier_attack_steps) == (1 / 255, 10, 20)
    assert [recipe.rate_at(epoch) for epoch in (149, 150, 180)] == pytest.approx([0.1, 0.01, 0.001])
