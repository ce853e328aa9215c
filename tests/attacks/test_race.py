from dataclasses import replace

import pytest
import torch
from torch import nn

from oodarena.attacks.arms import Arms
from oodarena.attacks.losses import Output, log_odds, open_targets
from oodarena.attacks.race import HEATS, race
from oodarena.attacks.registry import ATTACKS, LEAST_BUDGET
from oodarena.attacks.soft_backward import SoftBackward
from tests.support import by_msp, network, pixels, random_images, random_network, search_for


@pytest.mark.parametrize("spread", [0, 1e9])
@pytest.mark.parametrize("budget", [*range(LEAST_BUDGET, 24), 57, 140, 2000])
def test_the_budget_is_spent_and_never_passed(budget, spread):
    search = search_for(by_msp(random_network(10)), random_images(2), budget=budget, spread=spread)
    race(search)
    assert search.objective.meter.gradients == 2 * budget


def test_settled_images_stop_and_the_rest_go_on_unchanged():
    search = search_for(by_msp(random_network(10)), random_images(8))
    whole = race(search).score
    cost, enough = search.objective.meter.gradients, float(whole.quantile(0.7))
    early = race(replace(search, enough=enough)).score
    assert search.objective.meter.gradients < 2 * cost
    assert torch.equal(early < enough, whole < enough)
    assert early[whole >= enough] == pytest.approx(whole[whole >= enough], abs=1e-5)


def test_finds_a_class_that_is_not_the_likeliest():
    """The fourth class is far steeper than the three that lead."""
    images, slopes = torch.full((1, 1, 2, 2), 0.5), torch.tensor([1.0, 1, 1, -100])
    model = lambda points: (points.mean((1, 2, 3))[:, None] - 0.5) * slopes - torch.arange(4) * 2  # noqa: E731
    assert race(search_for(by_msp(model), images, eps=0.1)).images == pytest.approx(images - 0.1)


def test_a_given_start_is_never_lost():
    images, needle = random_images(1) / 2, 0.03
    detector = lambda points: Output(-((points - images - needle).abs().amax((1, 2, 3)) < 1e-6).float())  # noqa: E731
    assert race(search_for(detector, images, start=images + needle)).score == -1


@pytest.mark.parametrize("name", ["acet", "ours"])
def test_is_stronger_than_the_papers_restarted_apgd(fashion, name):
    search = search_for(by_msp(network(name), 10), pixels(fashion["ood"][::6]), eps=0.1)
    assert race(search).score.mean() < search.run(ATTACKS["apgd"]).score.mean()


def test_a_round_never_waits_for_the_device():
    search = search_for(by_msp(random_network(3).to("meta")), random_images(2).to("meta"))
    images = search.images
    arms = Arms.starting_at(images, images, open_targets(images), torch.ones(2, device="meta"))
    assert arms.advance(replace(search.objective, loss=log_odds), search.threat, HEATS[1]).images.is_meta


@pytest.mark.parametrize("relu", [nn.ReLU(), nn.ReLU(inplace=True), torch.relu, torch.Tensor.relu_])
def test_soft_backward_keeps_the_value_and_rounds_the_slope(relu):
    inputs = torch.tensor([[-3.0, -1.0, 1.0, 3.0]], requires_grad=True)
    with SoftBackward(0.5):
        outputs = relu(inputs * 1)
    assert outputs.tolist() == [[0, 0, 1, 3]]
    assert torch.autograd.grad(outputs.sum(), inputs)[0] == pytest.approx(inputs.detach().sigmoid())
