"""GOOD's and ProoD's losses and outputs against their formulas, worked out with NumPy."""

import numpy as np
import pytest
import torch
from scipy.special import expit, logsumexp, softmax
from torch import nn

from oodarena.attacks.threats import L2, Linf
from oodarena.detectors.methods import good, prood
from oodarena.detectors.methods.bounded import faded
from oodarena.detectors.methods.step import Step, TrainingAttack
from oodarena.detectors.networks.build import PixelInput
from oodarena.detectors.networks.names import Normalization
from tests.support import random_images, random_network

EPS, RAMP, LABELS = 0.05, 0.5, [0, 1, 2, 0]
X, O = random_images(4) / 2 + 0.25, random_images(8, 1) / 2 + 0.25  # noqa: E741


def step_for(network, threat):
    model = PixelInput(network, Normalization((0.5,), (0.25,)))
    attacker = TrainingAttack(threat, 0, 0, 0)
    return Step(X, torch.tensor(LABELS), O, 3, attacker, True, torch.Generator(), model, model, model, RAMP)


def flat(images):
    return (images.flatten(1).numpy() - 0.5) / 0.25


def arrays(*tensors):
    return (tensor.detach().numpy() for tensor in tensors)


@pytest.mark.parametrize("quantile", [1, 0.75, 0])
def test_good_on_a_linear_network_whose_worst_case_is_known(quantile):
    network = random_network(3, hidden=0)
    w, b = arrays(network[1].weight, network[1].bias)
    z_x, z_o = flat(X) @ w.T + b, flat(O) @ w.T + b
    reach = EPS / 0.25 * np.abs(w[:, None] - w).sum(2)
    worst = (z_o[:, :, None] - z_o[:, None] + reach).max((1, 2))
    spread = np.where(worst.argsort().argsort() < quantile * 8, worst, np.ptp(z_o, axis=1))
    expected = np.mean(logsumexp(z_x, 1) - z_x[range(4), LABELS]) + RAMP * 0.3 * np.log1p(spread**2 / 2).mean()
    found = good.loss(step_for(network, Linf(EPS)), kappa=0.3, quantile=quantile)
    assert float(found) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(("threat", "dual"), [(Linf(EPS), 1), (L2(EPS), 2)])
def test_the_discriminators_loss_on_one_hidden_layer(threat, dual):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        network = prood.Discriminator((3, 6, 6), [], 5).requires_grad_(False)
    network.bias.fill_(0.3)
    w, b, v = arrays(network.hidden[1].weight, network.hidden[1].bias, network.v[0])

    def g(images, eps):
        return 0.3 - np.maximum(flat(images) @ w.T + b - eps / 0.25 * np.linalg.norm(w, dual, 1), 0) @ np.exp(v)

    expected = -np.log(expit(g(X, 0))).mean() - RAMP * np.log(expit(-g(O, EPS))).mean()
    assert float(prood.discriminator_loss(step_for(network, threat))) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("shift", [-2, 3])
def test_prood_mixes_the_softmax_with_the_uniform_and_keeps_the_class(shift):
    classifier, discriminator = random_network(3), random_network(1, seed=1)
    z, g = arrays(classifier(O), discriminator(O))
    p = prood.ProoD(classifier, discriminator, 3, shift)(O).exp().numpy()
    assert p == pytest.approx(expit(g + shift) * softmax(z, 1) + expit(-g - shift) / 3, rel=1e-5)
    assert (p.argmax(1) == z.argmax(1)).all()


def test_fading_lowers_the_contrast_of_its_share_and_leaves_the_rest():
    images = random_images(2000)
    found = faded(images, 0.3, torch.Generator().manual_seed(0))
    contrast = found.std((1, 2, 3)) / images.std((1, 2, 3))
    changed = (found != images).flatten(1).any(1)
    assert float(changed.float().mean()) == pytest.approx(0.3, abs=0.03)
    assert float(contrast[changed].mean()) == pytest.approx(0.5, abs=0.04)
    assert found.min() >= 0
    assert found.max() <= 1


def test_good_refuses_a_network_whose_forward_pass_it_cannot_follow():
    class Skipping(nn.Sequential):
        def forward(self, x):
            return 2 * super().forward(x)

    with pytest.raises(ValueError, match=r"nn\.Sequential"):
        good.loss(step_for(Skipping(*random_network(3)), Linf(EPS)))
