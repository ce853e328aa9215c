import random

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from oodarena.attacks.losses import Output
from oodarena.attacks.threats import ball
from oodarena.detectors.bounds import curves, tightening
from oodarena.detectors.bounds.box import Box
from oodarena.detectors.bounds.detector import graph_of
from oodarena.detectors.bounds.intervals import Intervals
from oodarena.detectors.bounds.operation import Rows
from oodarena.detectors.bounds.reductions import LogSumExp, Maximum
from oodarena.detectors.scores.logit import msp_log_odds
from tests.detectors.bounds.subjects import SCORES, both_bounds, gated, points_in, random_module, scored_by
from tests.support import by_msp, random_images, random_network

CURVES = curves.CURVES | {
    "gelu": curves.gelu("none"),
    "gelu by tanh": curves.gelu("tanh"),
    "elu": curves.elu(1.7, 1.05, 2),
    "softplus": curves.softplus(3, 20),
    "clamp": curves.clamp(-1, 2),
    "falling leak": curves.leaky_relu(torch.tensor(-0.3)),
}


def assert_within(box, values):
    values = values.view(-1, *box.lower.shape)
    assert (box.lower <= values).all()
    assert (values <= box.upper).all()


@pytest.mark.parametrize("seed", range(42))
def test_no_score_of_a_random_network_leaves_its_bounds(seed):
    chance, score = random.Random(-seed), list(SCORES)[seed % len(SCORES)]
    threat = ball("linf", 10 ** chance.uniform(-5, -0.7)) if seed % 2 else ball("l2", 10 ** chance.uniform(-4, 0.3))
    forward, images = scored_by(score, random_module(seed)), (1.4 * random_images(2, seed) - 0.2).clamp(0, 1)
    scores, logits, _ = forward(points_in(threat, images, forward))
    intervals, backward = both_bounds(forward, images, threat, score)
    for boxes in (intervals, backward):
        assert_within(boxes["score"], scores)
        assert_within(boxes["msp"], msp_log_odds(logits, 3))


@pytest.mark.parametrize("seed", range(7))
def test_bounds_close_on_the_score_as_the_radius_vanishes(seed):
    score, images = list(SCORES)[seed % len(SCORES)], random_images(1, seed)
    forward = scored_by(score, random_module(seed))
    box = both_bounds(forward, images, ball("linf", 0), score)[1]["score"]
    assert_within(box, forward(images).score)
    assert box.radius < 0.02


def random_boxes(*shape):
    generator = torch.Generator().manual_seed(0)
    centre = 4 * torch.randn(1, *shape, generator=generator)
    box = Box.around(centre, 10 ** (7 * torch.rand(1, *shape, generator=generator) - 5.5))
    shares = (1.4 * torch.rand(200, *shape, generator=generator) - 0.2).clamp(0, 1)
    return Box.between(box.lower, box.upper), box.lower.lerp(box.upper, shares).clamp(box.lower, box.upper)


@pytest.mark.parametrize("operation", [*CURVES.values(), Maximum(), LogSumExp()], ids=[*CURVES, "max", "logsumexp"])
def test_each_nonlinear_operation_lies_between_its_ends_and_between_its_lines(operation):
    box, points = random_boxes(3, 500)
    values, ends, lines = operation.apply(points), operation.interval(box), operation.lines(box)
    assert not ((values < ends.lower) | (values > ends.upper)).any()
    one, zero = torch.ones_like(ends.lower), torch.zeros_like(ends.lower)
    below, above = (lines.pull(rows)[0].double() * points for rows in (Rows(one, one, zero), Rows(one, zero, one)))
    if values.ndim == 2:
        below, above = below.sum(1), above.sum(1)
    assert not ((values < below + lines.low) | (values > above + lines.high)).any()
    assert (lines.high - lines.low).isfinite().float().mean() > 0.4


@pytest.mark.parametrize("name", [name for name in CURVES if name != "log"])
def test_each_curve_bends_and_turns_as_declared(name):
    curve, x = CURVES[name], torch.linspace(-6, 6, 12001, dtype=torch.float64) + 3e-4
    y = curve.function(x)
    smooth = torch.tensor([all(abs(at - kink) > 2e-3 for kink in curve.kinks) for at in x[1:-1].tolist()])
    assert (y.diff(n=2)[smooth].abs() / 1e-6 <= curve.curvature + 1e-6).all()
    turn = curve.turns[0] if curve.turns else -7
    assert (y.diff()[x[:-1] > turn] >= 0).all()
    assert (y.diff()[x[1:] < turn] <= 0).all()
    assert curve.function(torch.tensor(turn, dtype=torch.float64)) <= y.min() + 1e-12


@pytest.mark.parametrize(("norm", "dual"), [("linf", 1), ("l2", 2)])
def test_a_linear_classifier_gets_its_exact_optimum(norm, dual):
    model, images = random_network(2, hidden=0), 0.25 + random_images(4) / 2
    weight = model[1].weight
    exact = by_msp(model)(images).score - 0.1 * (weight[0] - weight[1]).norm(dual)
    intervals, backward = both_bounds(by_msp(model), images, ball(norm, 0.1), "msp")
    torch.testing.assert_close(backward["score"].lower, exact, atol=1e-3, rtol=0)
    if norm == "linf":
        torch.testing.assert_close(intervals["score"].lower, exact, atol=1e-3, rtol=0)


def test_pixels_at_the_edge_of_their_range_take_none_of_an_l2_radius():
    images = torch.full((1, 3, 6, 6), 0.5)
    images[:, :2] = 0
    box = both_bounds(lambda x: Output(x.clamp(max=5).sum((1, 2, 3))), images, ball("l2", 0.3))[1]["score"]
    assert float(box.lower) == pytest.approx(18 - 0.3 * 36**0.5, abs=2e-3)


def test_copied_pixels_move_together_under_l2():
    def forward(x):
        return Output(F.linear(x[:, 0, 0, :1].repeat(1, 9), torch.ones(1, 9))[:, 0])

    for boxes in both_bounds(forward, torch.full((1, 3, 6, 6), 0.5), ball("l2", 0.1)):
        assert float(boxes["score"].lower) == pytest.approx(9 * 0.4, abs=1e-3)


@pytest.mark.parametrize("norm", ["linf", "l2"])
def test_bounds_hold_for_what_float32_computes_and_not_only_in_exact_arithmetic(norm):
    """In exact arithmetic this score is 0 everywhere."""

    def forward(x):
        pixel = x[:, 0, 0, 0]
        return Output(((pixel + 1e5).relu() - 1e5 - pixel) * 1e3)

    images, threat = random_images(8), ball(norm, 1e-3)
    scores = forward(points_in(threat, images, forward)).score
    assert scores.abs().max() > 1
    for boxes in both_bounds(forward, images, threat):
        assert_within(boxes["score"], scores)


def test_bounds_cover_all_that_the_referee_admits():
    images, threat = torch.full((1, 3, 6, 6), 0.01), ball("linf", 0.001)
    beyond = images + threat.eps * (1 + 1e-5) + 0.99e-6
    assert threat.admits(images, beyond)
    for boxes in both_bounds(lambda x: Output(x[:, 0, 0, 0]), images, threat):
        assert_within(boxes["score"], beyond[:, 0, 0, 0])


@pytest.mark.parametrize("score", ["msp", "reject"])
def test_a_thousand_classes(score):
    forward, images, threat = scored_by(score, random_network(1000)), random_images(2), ball("linf", 1e-4)
    box = Intervals(graph_of(forward, score, images), threat, images.device).outputs(images)["score"]
    assert_within(box, forward(points_in(threat, images, forward)).score)
    assert box.radius.max() < 0.05


def test_too_little_work_loosens_a_bound_and_leaves_it_sound(monkeypatch):
    forward, images, threat = scored_by("msp", random_module(3)), random_images(2), ball("linf", 0.01)
    full = both_bounds(forward, images, threat, "msp")[1]["score"]
    monkeypatch.setattr(tightening, "WORK_PER_IMAGE", 2 * 10**6)
    partial = both_bounds(forward, images, threat, "msp")[1]["score"]
    assert_within(partial, forward(points_in(threat, images, forward)).score)
    assert (partial.radius > full.radius).all()


def test_a_module_that_vouches_for_itself_gets_the_bound_of_prood():
    classifier = nn.Sequential(random_network(3, 1), nn.LayerNorm(3)).requires_grad_(False)
    discriminator, images, threat = random_network(1, hidden=0), 0.25 + random_images(4) / 2, ball("linf", 0.1)
    forward = by_msp(gated(lambda x: 9 * classifier(x) * float(x.detach().max() < 2), discriminator))
    highest = (discriminator(images)[:, 0] + 0.1 * discriminator[1].weight.abs().sum()).sigmoid()
    for boxes in both_bounds(forward, images, threat, "msp"):
        assert_within(boxes["score"], forward(points_in(threat, images, forward)).score)
        torch.testing.assert_close((-boxes["score"].lower).sigmoid(), highest + (1 - highest) / 3, atol=1e-3, rtol=0)
