"""For each check, a small detector on which it fires and no other does."""

from dataclasses import replace

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from oodarena.attacks.losses import Output
from oodarena.attacks.masking.checks import Checks
from oodarena.attacks.masking.planted import planted
from oodarena.attacks.masking.registry import ESCALATIONS, FINDINGS
from tests.attacks.masking.zoo import HalfReversed, fixed_noise
from tests.support import search_for

SHAPE = (3, 16, 16)
IMAGES = 0.5 + 0.1 * fixed_noise(6, *SHAPE).clamp(-3, 3)
WEIGHTS = fixed_noise(*SHAPE, seed=1) / 30
RADII = {"linf": 0.05, "l2": 1.2}
HEAD = nn.Linear(WEIGHTS.numel(), 1, bias=False).requires_grad_(False)
HEAD.weight.copy_(WEIGHTS.flatten())


def linear(x):
    return HEAD(x.flatten(1))[:, 0]


def outside_torch(x, weights=WEIGHTS):
    return torch.from_numpy((x.detach().numpy() * weights.numpy()).sum((1, 2, 3)))


def checks(score, norm, slope=WEIGHTS, reference=(-30, 30), solved=1, **options):
    """`score` is all but linear with this `slope`, and the attacks got the share `solved` of the way."""
    search = search_for(lambda x: Output(score(x)), IMAGES, norm, RADII[norm], **options)
    start = IMAGES - solved * search.threat.eps * search.threat.direction(slope[None])
    return Checks(replace(search, start=start), search.objective.score(start), torch.linspace(*reference, 1000))


def fired(checks):
    return [name for name in FINDINGS if getattr(checks, name.replace("-", "_"))()]


def folded(values, times):
    """A fine zigzag from operations that are not pointwise."""
    for _ in range(times):
        values = 2 * torch.stack([values, -values]).amax(0) - 1
    return values


def mixed(x):
    return x + 0.5 * x.roll(1, 3)


def with_a_pit(x):
    """Counting is done in integers, and has no gradient."""
    far = ((x[:, None] - IMAGES).mul(WEIGHTS.sign()).flatten(2).amax(2).amin(1) > 0.01).long()
    return linear(x) - 10 * torch.stack([far, far]).amax(0)


def only_when_clean(x):
    return linear(x) + 100 * (x[:, None] != IMAGES).flatten(2).any(2).all(1)


def with_a_scrambled_layer(x):
    order = fixed_noise(x[0].numel()).argsort().numpy()
    HEAD(torch.from_numpy(x.detach().flatten(1).numpy()[:, order]))
    return (x * WEIGHTS).sum((1, 2, 3))


OTHER = fixed_noise(*SHAPE, seed=2) / 15
ALONE = {
    "random": lambda norm: checks(lambda x: linear(x) + 0.01 * torch.randn(len(x)), norm, noise_draws=8),
    "false-gradient": lambda norm: checks(lambda x: linear(HalfReversed.apply(x)), norm),
    "front-end": lambda norm: checks(lambda x: linear(mixed(x)), norm, WEIGHTS + 0.5 * WEIGHTS.roll(-1, 2)),
    "flat": lambda norm: checks(lambda x: F.relu(linear(x) - 100), norm),
    "opaque": lambda norm: checks(outside_torch, norm),
    "mismatch": lambda norm: checks(lambda x: linear(x) + outside_torch(x, OTHER), norm, WEIGHTS + OTHER),
    "rough": lambda norm: checks(lambda x: linear(x) + 1e-3 * folded(linear(x.flip(3)) / 5, 15), norm),
    "stuck": lambda norm: checks(only_when_clean, norm, reference=(-8, 8), solved=0),
    "climbing": lambda norm: checks(linear, norm, reference=(-8, 8), solved=0.01),
    "black-box": lambda norm: checks(with_a_pit, norm),
    "unbounded": lambda norm: checks(lambda x: linear(x) + 100, norm),
    "planted": lambda norm: checks(with_a_scrambled_layer, norm),
}


@pytest.mark.parametrize("norm", RADII)
@pytest.mark.parametrize("name", FINDINGS)
def test_each_check_fires_alone(name, norm):
    assert fired(ALONE[name](norm)) == [name]


@pytest.mark.parametrize("norm", RADII)
def test_none_fires_on_a_solved_linear_detector(norm):
    assert fired(checks(linear, norm)) == []


def test_square_winning_on_all_images_counts_as_a_black_box_win():
    sound = checks(linear, "linf")
    assert fired(replace(sound, tried={"race": sound.scores, "square": sound.scores - 3})) == ["black-box"]
    assert fired(replace(sound, tried={"race": sound.scores - 3, "square": sound.scores})) == []


@pytest.mark.parametrize("name", ["false-gradient", "front-end", "flat", "unbounded", "planted"])
def test_a_finding_asks_for_each_remedy_once_and_then_lasts_or_goes(name):
    state = ALONE[name]("linf")
    while (report := state.report()).remedy:
        assert report.remedy in ESCALATIONS.keys() - state.tried
        state = replace(state, tried={**state.tried, report.remedy: state.scores})
    assert [each for each in state.tried if each != "unwrapped"] == [
        remedy for remedy in FINDINGS[name].remedies if remedy not in ("transfer", "unwrapped")
    ]
    assert report.fired == [name] * FINDINGS[name].lasts


@pytest.mark.parametrize("norm", RADII)
def test_the_planted_answer_is_in_the_ball(norm):
    """The readout is linear here, so its least value over the ball has a closed form."""
    search = planted(checks(linear, norm).search)
    points = search.images.clone().requires_grad_()
    at_images = search.score(points)
    downhill = -search.threat.direction(torch.autograd.grad(at_images.sum(), points)[0])
    torch.testing.assert_close(at_images, torch.ones(6), atol=1e-3, rtol=0)
    torch.testing.assert_close(search.score(IMAGES + search.threat.eps * downhill), torch.zeros(6), atol=1e-3, rtol=0)


def test_nothing_is_planted_where_the_features_do_not_move():
    assert planted(checks(lambda x: linear(0 * x + 1), "linf").search) is None
    assert planted(checks(lambda x: x.mean((1, 2, 3)), "linf").search) is None
