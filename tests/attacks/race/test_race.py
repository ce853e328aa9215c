from dataclasses import replace
from itertools import cycle

import pytest
import torch
from torch import nn

from oodarena.attacks.losses import Output, log_odds, open_targets
from oodarena.attacks.race import LEAST_BUDGET
from oodarena.attacks.race.arms import Arms
from oodarena.attacks.race.schedule import HEATS, race
from oodarena.attacks.race.soft_backward import SoftBackward
from oodarena.attacks.registry import ATTACKS
from oodarena.attacks.threats import ball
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
    (slopes,) = torch.autograd.grad(outputs, inputs, torch.tensor([[1.0, -1, 1, -1]]))
    assert slopes == pytest.approx(torch.tensor([[-2, -4 / 3, 2 / 3, 4]]).sigmoid() * torch.tensor([1, -1, 1, -1]))


def test_each_channel_is_rounded_by_how_far_it_moved():
    before = torch.zeros(2, 2, 4, 4, requires_grad=True)
    with SoftBackward(0, 1) as first:
        before.relu()
    moves = torch.tensor([[1.0, -2.0], [30.0, -0.4]]).view(2, 2, 1, 1)
    after = (before.detach() + moves).requires_grad_()
    with SoftBackward(0, 2, first.samples):
        outputs = after.relu()
    assert torch.autograd.grad(outputs.sum(), after)[0] == pytest.approx((after.detach().sign() / 3).sigmoid())


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_units_that_stood_still_have_their_exact_slope(dtype):
    inputs = torch.tensor([[-100.0, -1.0, 1.0, 100.0]], dtype=dtype, requires_grad=True)
    with SoftBackward(0, 2, [inputs.detach()]):
        outputs = inputs.relu()
    assert torch.autograd.grad(outputs.sum(), inputs)[0].tolist() == [[0, 0, 1, 1]]


def test_a_network_may_take_another_path_at_each_step():
    model, paths = random_network(3), cycle([(), (2,), (5, 3)])

    def wandering(points):
        return model(points) + 0 * sum(points.flatten(1)[:, :width].relu().sum() for width in next(paths))

    search = search_for(by_msp(wandering), random_images(2))
    assert (race(search).score < search.objective.score(search.images)).all()


@pytest.mark.parametrize("norm", ["linf", "l2"])
def test_steps_shorten_where_gradients_disagree(norm):
    threat, points = ball(norm, 1), torch.full((1, 1, 2, 2), 0.5)
    gradient = random_images(1, shape=(1, 2, 2)) - 0.5
    whole = threat.direction(gradient)
    assert threat.steady_direction(3 * gradient, 3 * gradient.abs(), points) == pytest.approx(whole)
    assert threat.steady_direction(gradient, 3 * gradient.abs(), points) == pytest.approx(whole / 3)
