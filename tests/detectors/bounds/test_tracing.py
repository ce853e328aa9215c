import itertools
import warnings

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.flop_counter import FlopCounterMode
from torchvision.transforms import Normalize

from oodarena.attacks.losses import Output
from oodarena.attacks.threats import ball
from oodarena.detectors.bounds.detector import graph_of
from oodarena.detectors.bounds.intervals import Intervals
from oodarena.detectors.bounds.units import Unboundable
from oodarena.detectors.bounds.vouching import vouched
from oodarena.detectors.networks.build import build_network
from tests.detectors.bounds.subjects import both_bounds, points_in
from tests.support import by_msp, random_images, random_network

WEIGHTS = torch.linspace(-1, 2, 108)


def summed(function):
    def forward(images):
        values = function(images.clone()).reshape(len(images), -1)
        return Output(values @ WEIGHTS.to(values.dtype).repeat(4)[: values.shape[1]])

    return forward


def written_through_a_view(x):
    row = x[:, 1]
    row.mul_(-2).add_(0.7).relu_()
    x[:, 2, :3] = 0.25
    return x


def written_into_zeros(x):
    out = x.new_zeros(len(x), 2, 6, 6)
    out[:, 0] = x[:, 2] - x[:, 0]
    out += 1
    return out


def read_before_it_is_overwritten(x):
    before = x - 0.5
    x.zero_()
    return before.relu() + x


SERVED = {
    "a write through a view": written_through_a_view,
    "a write into zeros": written_into_zeros,
    "a read before a write": read_before_it_is_overwritten,
    "a constant changed in place": lambda x: torch.ones(x.shape).sub_(x),
    "relu in place after a pad": lambda x: F.pad(x - 0.5, (1, 1), value=-3).relu_(),
    "chunks": lambda x: torch.stack(x.chunk(3, 1)[::-1], -1),
    "channels by a list": lambda x: x[:, [2, 0, 0]],
    "pixel shuffles": lambda x: F.pixel_shuffle(F.pixel_unshuffle(x, 3).flip(1), 3),
    "circular padding": lambda x: F.pad(x, (1, 1, 1, 1), mode="circular"),
    "a constant as large as the batch": lambda x: x * torch.linspace(-1, 1, 6).expand_as(x),
    "double precision": lambda x: (x.double() * 3).tanh(),
    "a convolution in one dimension": lambda x: F.conv1d(x.flatten(2), WEIGHTS[:18].view(2, 3, 3), stride=2),
    "pooling in one dimension": lambda x: F.max_pool1d(x.flatten(2), 3) + F.avg_pool1d(x.flatten(2), 3),
    "the larger of two": lambda x: torch.max(x[:, 0], torch.tensor(0.5)) + torch.min(x[:, 1], x[:, 2]),
    "einsum": lambda x: torch.einsum("nchw,ow->ncho", x, WEIGHTS[:12].view(2, 6)),
    "an unused result": lambda x: (x.sort().values, x)[1],
    "torchvision's Normalize": Normalize([0.5] * 3, [0.2] * 3),
    "TorchScript": lambda x: SCRIPTED(x),
    "inference mode": lambda x: torch.inference_mode()(NETWORK)(x.transpose(1, 3)).clone(),
}
NETWORK = random_network(4)
with warnings.catch_warnings(action="ignore"):
    SCRIPTED = torch.jit.trace(NETWORK, random_images(2))


@pytest.mark.parametrize("name", SERVED)
def test_code_is_traced_as_it_stands(name):
    forward, images, others = summed(SERVED[name]), random_images(2), random_images(7, seed=1)
    graph = graph_of(forward, "own", images)
    torch.testing.assert_close(graph.values(others)[graph.outputs["score"]], forward(others).score.float())
    threat = ball("l2", 0.2)
    scores = forward(points_in(threat, images, summed(torch.sin), steps=2)).score.view(-1, 2)
    for boxes in both_bounds(forward, images, threat):
        assert ((boxes["score"].lower <= scores) & (scores <= boxes["score"].upper)).all()


COUNTER = itertools.count()
REFUSED = {
    "native_layer_norm": lambda x: F.layer_norm(x, [6]),
    "operation sin": lambda x: x.sin().relu().flatten(1) * 2,
    "operation round": lambda x: (255 * x).round() / 255,
    "mul with two operands": lambda x: x * x,
    "div with rounding": lambda x: x.div(0.1, rounding_mode="floor"),
    "operation gt": lambda x: (x > 0.5).float(),
    "operation argmax": lambda x: x.flatten(1).gather(1, x.flatten(1).argmax(1, keepdim=True)),
    "torch.bfloat16": lambda x: x.bfloat16().float(),
    "torch.uint8": lambda x: (255 * x).byte().float(),
    "statistics of the batch": lambda x: F.batch_norm(x, None, None, training=True),
    "mean across the images": lambda x: x - x.mean(0),
    "across the images": lambda x: x + x.roll(1, 0),
    "differs between the images": lambda x: x * torch.arange(len(x)).view(-1, 1, 1, 1),
    "bernoulli": lambda x: F.dropout(x),
    "randn": lambda x: x + torch.randn(6),
    "decision": lambda x: x / 255 if x.max() > 2 else x,
    "leave torch": lambda x: x + torch.from_numpy(np.floor(x.numpy() / 2)),
    "from one call to the next": lambda x: x + next(COUNTER),
    "one call to the next": lambda x: x / len(x),
    "softplus with": lambda x: F.softplus(x, threshold=0.5),
    "bicubic": lambda x: F.interpolate(x, size=9, mode="bicubic"),
    "its output breaks": lambda x: vouched(lambda: x + 1, x, lambda lower, upper: (lower, upper)),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_what_has_no_bound_is_refused_by_name(cause):
    with pytest.raises(Unboundable, match=cause), torch.random.fork_rng():
        graph_of(summed(REFUSED[cause]), "own", random_images(4))


def test_logits_with_no_bound_do_not_stop_a_score_that_has_one():
    graph = graph_of(lambda x: Output(NETWORK(x)[:, 0], NETWORK(x).sin(), 4), "own", random_images(1))
    assert list(graph.outputs) == ["score"]


def test_a_final_log_softmax_costs_no_tightness():
    images, threat = random_images(2), ball("linf", 0.02)
    models = NETWORK, nn.Sequential(NETWORK, nn.LogSoftmax(1))
    plain, shifted = (both_bounds(by_msp(model), images, threat, "msp")[0]["score"].lower for model in models)
    torch.testing.assert_close(plain, shifted)


@pytest.mark.parametrize("arch", ["tiny", "wrn-10-1", "densenet-10", "squeezenet1_1"])
def test_built_in_networks_are_bounded_in_the_work_of_four_passes_or_less(arch):
    images = random_images(2, shape=(3, 21, 21))
    forward = by_msp(build_network(arch, (3, 21, 21), 10).eval().requires_grad_(False))
    graph = graph_of(forward, "msp", images)
    with FlopCounterMode(display=False) as one_pass:
        scores = forward(images).score
    for norm in ("linf", "l2"):
        intervals = Intervals(graph, ball(norm, 1e-4), images.device)
        assert intervals.first_layers
        with FlopCounterMode(display=False) as bounding:
            box = intervals.outputs(images)["score"]
        assert bounding.get_total_flops() <= 4 * one_pass.get_total_flops()
        assert ((box.lower <= scores) & (scores <= box.upper)).all()


def test_a_score_that_only_bears_the_name_msp_is_traced_itself():
    def forward(images):
        logits = NETWORK(images)
        return Output(-(logits / 5).softmax(1).amax(1), logits, 4)

    images = random_images(2)
    box = both_bounds(forward, images, ball("linf", 1e-5), "msp")[0]["score"]
    torch.testing.assert_close(box.lower, forward(images).score, atol=1e-3, rtol=0)
