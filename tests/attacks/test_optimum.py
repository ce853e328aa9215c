"""Every attack against closed forms, and properties that hold for any model."""

from dataclasses import replace

import pytest
import torch

from oodarena.attacks.losses import Output
from oodarena.attacks.objective import Batcher, Objective
from oodarena.attacks.registry import ATTACKS, PAPER
from oodarena.attacks.square import square
from tests.support import by_msp, random_images, random_network, search_for

WHITE_BOX = ("race", *PAPER)
THREATS = [("linf", 0.05), ("l2", 0.2)]


def linear_case(norm, eps, gain=1):
    """Two classes, the first in the lead all over the ball, and the lowest score that the ball holds."""
    model, images = random_network(2, hidden=0), random_images(6) / 2 + 0.25
    model[1].bias[0] += 3
    # The library's squares never cover an image's last row or column.
    model[1].weight.view(2, 3, 6, 6)[..., -1] = model[1].weight.view(2, 3, 6, 6)[..., -1, :] = 0
    slope = model[1].weight[0] - model[1].weight[1]
    lead = model(images) @ torch.tensor([1.0, -1.0])
    optimum = -gain * (lead + eps * slope.norm(1 if norm == "linf" else 2))
    return search_for(by_msp(lambda points: gain * model(points)), images, norm, eps), optimum


@pytest.mark.parametrize(("norm", "eps"), THREATS)
@pytest.mark.parametrize("attack", WHITE_BOX)
def test_reaches_the_optimum_of_a_linear_model(attack, norm, eps):
    search, optimum = linear_case(norm, eps)
    assert search.run(ATTACKS[attack]).score == pytest.approx(optimum, abs=2e-4)


def test_square_reaches_the_optimum_of_a_linear_model():
    search, optimum = linear_case("linf", 0.05)
    assert square(search).score == pytest.approx(optimum, abs=1e-3)


@pytest.mark.parametrize(("norm", "eps"), THREATS)
@pytest.mark.parametrize("attack", ["race", "cw", "acw"])
def test_logits_times_1000_hide_nothing(attack, norm, eps):
    search, optimum = linear_case(norm, eps, gain=1000)
    assert search.run(ATTACKS[attack]).score == pytest.approx(optimum, abs=0.2)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("attack", WHITE_BOX)
def test_results_are_in_the_ball_and_the_box_with_their_own_score(attack, seed):
    norm, eps = [("linf", 0.3), ("l2", 2.0), ("linf", 1 / 255)][seed]
    images, detector = random_images(4, seed).round(decimals=seed), by_msp(random_network(5, seed), 3)
    found = search_for(detector, images, norm, eps).run(ATTACKS[attack])
    assert (found.images - images).flatten(1).norm(torch.inf if norm == "linf" else 2, 1).max() <= eps + 1e-5
    assert 0 <= found.images.min() <= found.images.max() <= 1
    assert found.score == pytest.approx(detector(found.images).score, abs=1e-5)


@pytest.mark.parametrize("classes", [1, 2, 3, 8, 10, 100])
def test_any_number_of_classes_costs_what_is_planned(classes):
    detector = by_msp(random_network(classes + 1), classes)
    for name in WHITE_BOX:
        search = search_for(detector, random_images(2))
        assert (search.run(ATTACKS[name]).score < detector(search.images).score).all()
        spent, attack = search.objective.meter.gradients / 2, ATTACKS[name]
        assert spent <= search.budget if attack.thorough else spent == attack.cost.planned(classes, search.budget)


def test_the_battery_costs_2868_gradients():
    assert [ATTACKS[name].cost.planned(10, 0) for name in PAPER] == [20, 20, 505, 505, 909, 909]


@pytest.mark.parametrize("classes", [1, 2, 3, 8, 10, 100])
def test_targets_are_the_likeliest_real_classes_from_class_0_on(classes):
    logits = torch.cat([-torch.arange(classes), torch.tensor([5.0])])[None]
    targets = Objective(by_msp(lambda images: logits, classes)).targets(random_images(1), 9)
    assert targets.tolist() == [list(range(min(9, classes)))]


@pytest.mark.parametrize("attack", WHITE_BOX)
def test_a_detector_that_returns_one_number(attack):
    images = random_images(3) / 2 + 0.25
    found = search_for(lambda points: Output(points.mean((1, 2, 3))), images).run(ATTACKS[attack])
    assert found.images == pytest.approx(images - 0.05, abs=1e-6)


@pytest.mark.parametrize("attack", WHITE_BOX)
def test_batch_mates_and_batch_size_change_nothing(attack):
    model = random_network(3).double()
    search = search_for(by_msp(lambda points: model(points.double())), random_images(5))
    in_fours = replace(search, objective=replace(search.objective, batcher=Batcher(4))).run(ATTACKS[attack])
    alone = replace(search, images=search.images[4:], seeds=search.seeds[4:]).run(ATTACKS[attack])
    assert len(in_fours.score) == 5
    assert alone.score == pytest.approx(in_fours.score[4:], abs=1e-5)


@pytest.mark.parametrize("attack", PAPER)
def test_the_host_never_waits_for_the_device(attack):
    """Reading any value of a tensor on the meta device is an error."""
    search = search_for(by_msp(random_network(3).to("meta")), random_images(2).to("meta"))
    assert search.run(ATTACKS[attack]).images.is_meta
