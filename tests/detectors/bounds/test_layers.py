import pytest
import torch
from torch import nn

from oodarena.attacks.threats import ball
from oodarena.base.hardware import seeded
from oodarena.detectors.bounds.affine import Scale
from oodarena.detectors.bounds.layers import interval_bounds, logit_differences
from tests.support import random_images


@pytest.mark.parametrize(("norm", "dual"), [("linf", 1), ("l2", 2)])
def test_a_linear_model_is_bounded_by_the_dual_norm(norm, dual):
    with seeded(0, torch.device("cpu")):
        layer = nn.Linear(108, 4)
    images, scale = 0.25 + random_images(3) / 2, Scale(torch.tensor(2.0), torch.tensor(-1.0))
    box = interval_bounds([scale, nn.Flatten(), layer], images, ball(norm, 0.1))
    expected = layer(2 * images.flatten(1) - 1) + 0.2 * layer.weight.norm(dual, 1)
    torch.testing.assert_close(box.upper, expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("norm", ["linf", "l2"])
def test_differences_hold_in_the_ball_and_reach_every_weight(norm):
    with seeded(0, torch.device("cpu")):
        network = nn.Sequential(nn.Conv2d(3, 4, 4, 2, 1), nn.ReLU(), nn.Flatten(), nn.Linear(36, 5))
    images, threat = random_images(8), ball(norm, 0.05)
    differences = logit_differences(interval_bounds(network[:-1], images, threat), network[-1])
    logits = network(threat.random_start(images, threat.noise_for(images, range(8))))
    assert (logits[:, :, None] - logits[:, None] <= differences).all()
    differences.amax((1, 2)).sum().backward()
    assert all(weight.grad.abs().sum() > 0 for weight in network.parameters())
