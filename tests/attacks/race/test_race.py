from dataclasses import replace
from itertools import cycle

import pytest
import torch
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from oodarena.attacks.apgd import apgd
from oodarena.attacks.losses import Output, log_odds, open_targets
from oodarena.attacks.objective import Batcher
from oodarena.attacks.race import DEFAULT_BUDGET, LEAST_BUDGET
from oodarena.attacks.race.opening import opening_arms
from oodarena.attacks.race.rounds import HEATS
from oodarena.attacks.race.schedule import polish, race
from oodarena.attacks.registry import ATTACKS
from oodarena.attacks.threats import ball
from tests.support import by_msp, network, pixels, random_images, random_network, search_for


def among(id_scores, search):
    """The search as a run would pose it."""
    id_scores = id_scores.sort().values
    spread = float(id_scores.quantile(0.75) - id_scores.quantile(0.25))
    return replace(search, id_scores=id_scores, enough=float(id_scores[0]), spread=spread)


def on_fashion(fashion, name, model=None, eps=0.1, **options):
    detector = by_msp(model or network(name), 10)
    with torch.no_grad():
        id_scores = detector(pixels(fashion["id"][0])).score
    return among(id_scores, search_for(detector, pixels(fashion["ood"][::9]), eps=eps, **options))


def changed(search, **changes):
    return replace(search, objective=replace(search.objective, **changes))


def flat(points):
    return Output(0 * points.mean((1, 2, 3)))


@pytest.mark.parametrize(("has_start", "is_on_id"), [(False, False), (True, False), (True, True)])
@pytest.mark.parametrize("budget", [*range(LEAST_BUDGET, 16), 23, 57, 140, 600])
def test_the_budget_is_never_passed_and_each_gradient_is_booked(budget, has_start, is_on_id):
    images = random_images(2)
    for detector in (by_msp(random_network(10)), flat):
        search = search_for(detector, images, budget=budget, spread=1e3, start=images if has_start else None)
        spent = race(replace(search, is_on_id=is_on_id)).spent
        assert spent.sum() == search.objective.meter.gradients
        assert min(budget // 2, 70) <= spent.max() <= budget


def test_gradients_go_to_the_images_that_can_pass_id_scores():
    search = search_for(by_msp(random_network(10)), random_images(1).repeat(3, 1, 1, 1))
    end = float(race(search).score[0])
    spent = [race(among(torch.linspace(-0.1, 0.1, 999) + end + shift, search)).spent[0] for shift in (-9, 0, 9)]
    assert spent[1] > 2 * max(spent[0], spent[2])
    assert spent[2] == 11


def test_a_larger_budget_is_more_patient(fashion):
    search = on_fashion(fashion, "acet")
    usual, patient = (race(replace(search, budget=budget)) for budget in (DEFAULT_BUDGET, 2 * DEFAULT_BUDGET))
    assert usual.spent.float().mean() < DEFAULT_BUDGET / 4
    assert patient.spent.sum() > 1.3 * usual.spent.sum()
    assert patient.score.mean() < usual.score.mean()


def test_an_image_that_meets_its_floor_stops():
    images = random_images(2) / 2 + 0.25
    search = search_for(lambda points: Output(points.mean((1, 2, 3))), images)
    floor = torch.stack([images[0].mean() - 0.05, torch.tensor(-torch.inf)])
    found = race(replace(search, floor=floor))
    assert found.images == pytest.approx(images - 0.05, abs=1e-6)
    assert found.spent[0] == 11 < found.spent[1]


def test_msp_is_still_raised_below_every_id_score():
    search = search_for(by_msp(random_network(10)), random_images(4), eps=0.3)
    highest = (-race(replace(search, budget=2000)).score).sigmoid().mean()
    ranked = replace(among(torch.tensor([50.0, 51, 52, 53]), search), enough=-7.6)
    for each in (ranked, search):
        assert (-race(replace(each, score_is_msp=True)).score).sigmoid().mean() > highest - 0.01


@pytest.mark.parametrize("reduced", [False, True])
def test_batch_mates_and_batch_size_change_nothing(reduced):
    """Only the bright images are beyond bfloat16, so the two precisions meet in one batch."""
    model = random_network(5).double()

    def detector(points):
        logits = model(points.double())
        if torch.is_autocast_enabled("cpu"):
            logits = logits + 5 * logits.flip(1) * (points.mean((1, 2, 3)) > 0.5)[:, None]
        return by_msp(lambda _: logits)(points)

    images = random_images(6) * torch.tensor([0.5, 1.5]).repeat(3).view(6, 1, 1, 1)
    search = changed(search_for(detector, images.clamp(0, 1)), reduced=reduced)
    search = among(detector(random_images(200, 1)).score - 0.1, search)
    whole = race(changed(search, batcher=Batcher(7)))
    assert len(whole.spent.unique()) > 1
    for row in range(6):
        alone = race(replace(search, images=search.images[row : row + 1], seeds=[row]))
        assert alone.spent == whole.spent[row]
        assert alone.images == pytest.approx(whole.images[row : row + 1], abs=1e-5)


def test_finds_a_class_that_is_not_the_likeliest():
    """The fourth class is far steeper than the three that lead."""
    images, slopes = torch.full((1, 1, 2, 2), 0.5), torch.tensor([1.0, 1, 1, -100])
    model = lambda points: (points.mean((1, 2, 3))[:, None] - 0.5) * slopes - torch.arange(4) * 2  # noqa: E731
    assert race(search_for(by_msp(model), images, eps=0.1)).images == pytest.approx(images - 0.1)


def test_small_steps_win_where_large_ones_land_on_a_plateau():
    images = torch.full((1, 1, 4, 4), 0.5)

    def detector(points):
        moved = (points - images).mean((1, 2, 3)) / 0.1
        return Output(torch.where((points - images).abs().amax((1, 2, 3)) > 0.05, 1, -moved))

    assert race(search_for(detector, images, eps=0.1)).score < -0.45


@pytest.mark.parametrize("classes", [2, 100])
def test_one_arm_starts_at_random_and_wakes_dead_pixels(classes):
    weights = torch.eye(classes)[0]
    model = lambda points: (points * (points.detach() > 0.04)).sum((1, 2, 3))[:, None] * weights + weights  # noqa: E731
    assert (race(search_for(by_msp(model), torch.zeros(1, 1, 8, 8))).images > 0.049).sum() > 20


@pytest.mark.parametrize("reduced", [False, True])
def test_a_given_start_is_never_lost(reduced):
    images, needle = random_images(1) / 2, 0.03
    detector = lambda points: Output(-((points - images - needle).abs().amax((1, 2, 3)) < 1e-6).float())  # noqa: E731
    search = changed(search_for(detector, images, start=images + needle), reduced=reduced)
    assert race(search).score == polish(search, 3).score == -1


@pytest.mark.parametrize("name", ["acet", "ours"])
def test_is_stronger_than_the_papers_restarted_apgd(fashion, name):
    search = on_fashion(fashion, name)
    assert race(search).score.mean() < search.run(ATTACKS["apgd"]).score.mean()


@pytest.mark.parametrize("name", ["oe", "acet"])
def test_on_id_images_it_is_as_strong_as_a_long_apgd(fashion, name):
    detector, images = by_msp(network(name), 10), pixels(fashion["id"][0])
    negated = lambda points: Output(-detector(points).score)  # noqa: E731
    search = among(negated(images).score.detach(), search_for(negated, images[:16], eps=0.1, is_on_id=True))
    search = replace(search, enough=-torch.inf)
    long = apgd(search.objective, search.threat, search.images, open_targets(search.images), search.images, 200)
    assert race(search).score.mean() <= long.score.mean()


def test_another_spelling_of_relu_gets_the_same_scores(fashion):
    model = network("oe")

    def spelt_otherwise(points):
        points = F.pixel_unshuffle(points, 2)
        for layer in model.layers:
            points = layer.bn(layer.conv(points)).clamp(min=0)
        return model.fc(points.permute(0, 2, 3, 1).flatten(1))

    usual, other = (race(on_fashion(fashion, "oe", each)).score for each in (model, spelt_otherwise))
    assert abs(other.mean() - usual.mean()) < 0.05


def test_bfloat16_is_as_strong_and_its_scores_are_float32(fashion):
    search, casts = on_fashion(fashion, "acet"), []

    def watched(points):
        casts.extend([torch.is_autocast_enabled("cpu")] * len(points) * points.requires_grad)
        return search.objective.detector(points)

    found = race(changed(search, detector=watched, reduced=True))
    assert sum(casts) > 0.8 * len(casts)
    assert found.score == pytest.approx(search.objective.score(found.images), abs=1e-4)
    assert found.score.mean() < race(search).score.mean() + 0.03


@pytest.mark.parametrize("trouble", ["large logits", "small radius", "overflow", "error"])
def test_falls_back_to_float32_where_bfloat16_would_weaken_it(trouble):
    model = random_network(4)
    model[-1].bias += 500 * (trouble == "large logits")

    def logits(points):
        found = model(points)
        if trouble == "error":
            found.detach().numpy()
        return found.float() / (trouble != "overflow" or found.dtype == torch.float32)

    search = search_for(by_msp(logits), random_images(6), eps=2e-4 if trouble == "small radius" else 0.05)
    clean = search.objective.score(search.images)
    exact, reduced = (clean - race(changed(search, reduced=each)).score for each in (False, True))
    assert reduced.mean() > 0.98 * exact.mean()


@pytest.mark.parametrize("trouble", ["checkpoint", "one backward pass", "another path at each step", "NaN"])
def test_awkward_networks_are_still_attacked(trouble):
    model, paths = random_network(3), cycle([(), (2,), (5, 3)])

    def once(points):
        logits, calls = model(points), iter([None])
        if logits.requires_grad:
            logits.register_hook(lambda gradient: next(calls, "a second call is an error") and gradient.view(7, 11))
        return logits

    logits = {
        "checkpoint": lambda x: checkpoint(model, x, use_reentrant=False),
        "one backward pass": once,
        "another path at each step": lambda x: (
            model(x) + 0 * sum(x.flatten(1)[:, :n].relu().sum() for n in next(paths))
        ),
        "NaN": lambda x: model(x) + 0 * (x[:, 0, 0, :1] - images[0, 0, 0, 0] + 0.01).sqrt(),
    }[trouble]
    images = random_images(1).repeat(2, 1, 1, 1)
    search = search_for(by_msp(logits), images)
    assert (race(search).score < search.objective.score(images) - 0.02).all()


def test_the_detectors_own_error_is_not_swallowed():
    def detector(points):
        assert not points.requires_grad, "no gradients here"
        return flat(points)

    with pytest.raises(AssertionError, match="no gradients here"):
        race(search_for(detector, random_images(1)))


def test_a_round_never_waits_for_the_device():
    search = search_for(by_msp(random_network(3).to("meta")), random_images(2).to("meta"))
    objective, rows = replace(search.objective, loss=log_odds), torch.arange(2, device="meta")
    assert opening_arms(search, objective, True).advance(objective, HEATS[3], True, rows, rows).images.is_meta


@pytest.mark.parametrize("norm", ["linf", "l2"])
def test_steps_shorten_where_gradients_disagree(norm):
    threat, points = ball(norm, 1), torch.full((1, 1, 2, 2), 0.5)
    gradient = random_images(1, shape=(1, 2, 2)) - 0.5
    whole = threat.direction(gradient)
    assert threat.steady_direction(3 * gradient, 3 * gradient.abs(), points) == pytest.approx(whole)
    assert threat.steady_direction(gradient, 3 * gradient.abs(), points) == pytest.approx(whole / 3)
