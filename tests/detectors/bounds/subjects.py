"""Random networks as users write them, and both kinds of bound on any detector."""

import math
import random

import torch
from torch import nn
from torch.nn import functional as F

from oodarena.attacks.losses import Output
from oodarena.base.hardware import seeded
from oodarena.detectors.bounds.detector import graph_of
from oodarena.detectors.bounds.intervals import Intervals
from oodarena.detectors.bounds.tightening import Tightening
from oodarena.detectors.bounds.vouching import vouched
from oodarena.detectors.scores.logit import msp_log_odds, reject_log_odds

ACTIVATIONS = [
    *(nn.ReLU, nn.ReLU6, nn.Sigmoid, nn.Tanh, nn.GELU, nn.SiLU, nn.Mish, nn.Hardswish, nn.Hardsigmoid, nn.Hardtanh),
    *(nn.Softplus, nn.SELU, nn.LogSigmoid, nn.PReLU),
    lambda: nn.ReLU(inplace=True),
    lambda: nn.LeakyReLU(0.2, inplace=True),
    lambda: nn.LeakyReLU(-0.5),
    lambda: nn.ELU(0.7, inplace=True),
    lambda: nn.CELU(1.5),
    lambda: nn.GELU("tanh"),
]


class Lambda(nn.Module):
    def __init__(self, function, *parts):
        super().__init__()
        self.function, self.parts = function, nn.ModuleList(parts)

    def forward(self, x):
        return self.function(x, *self.parts)


def normalise_in_place(x):
    x = x.clone()
    x[:, 0] -= 0.4
    x[:, 1:].sub_(torch.tensor([0.5, 0.3]).view(2, 1, 1)).div_(0.25)
    return x


def _blocks(choose):
    def convolution(width_in=4, kernel=3, **options):
        return nn.Conv2d(width_in, 4, kernel, **{"padding": "same"} | options)

    def activation():
        return choose(ACTIVATIONS)()

    return [
        lambda: nn.Sequential(convolution(bias=False), nn.BatchNorm2d(4), activation()),
        lambda: nn.Sequential(nn.BatchNorm2d(4), activation(), convolution(groups=2, dilation=2)),
        lambda: nn.Sequential(convolution(stride=2, padding=1), activation(), nn.Dropout()),
        lambda: nn.Sequential(nn.Upsample(scale_factor=2), convolution(padding_mode="reflect"), activation()),
        lambda: Lambda(lambda x, inner, after: after(inner(x).add_(x)), convolution(), activation()),
        lambda: Lambda(lambda x, inner, mix: mix(torch.cat([x, inner(x)], 1)), nn.ReLU(), convolution(8, 1)),
        lambda: Lambda(lambda x, inner: torch.maximum(x, inner(x)) - 0.5 * x.mean(1, keepdim=True), convolution()),
        lambda: Lambda(lambda x: F.pad(x.flip(2)[:, :, :, 1:], (2, 0, 0, 1), value=0.3).transpose(2, 3)),
        lambda: Lambda(lambda x, mix: mix(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2).clamp(-1, 2), nn.Linear(4, 4)),
        lambda: nn.MaxPool2d(3, 2, padding=1, ceil_mode=True),
        lambda: nn.AvgPool2d(3, 1, padding=1, count_include_pad=False),
        lambda: nn.AdaptiveAvgPool2d(4),
        lambda: nn.AdaptiveMaxPool2d((3, 4)),
    ]


def random_module(seed, outputs=5):
    """For images of 3×6×6."""
    chance = random.Random(seed)
    with seeded(seed, torch.device("cpu")), torch.no_grad():
        first = chance.choice([nn.Identity(), Lambda(normalise_in_place), nn.ReplicationPad2d(1)])
        middle = [make() for make in chance.sample(_blocks(chance.choice), 3)]
        body = nn.Sequential(first, nn.Conv2d(3, 4, 3), chance.choice(ACTIVATIONS)(), *middle, nn.Flatten()).eval()
        dense = [nn.Linear(body(torch.rand(2, 3, 6, 6)).shape[1], 8), nn.BatchNorm1d(8), chance.choice(ACTIVATIONS)()]
        module = nn.Sequential(body, *dense, nn.Linear(8, outputs)).eval()
        for name, tensor in module.state_dict().items():
            if name.endswith("running_var"):
                tensor.uniform_(0.3, 2)
            elif tensor.is_floating_point():
                tensor.normal_(std=1.5 / math.sqrt(tensor[0].numel()) if tensor.ndim > 1 else 0.7)
    return module.requires_grad_(False)


SCORES = {
    "msp": lambda z: msp_log_odds(z, 3),
    "reject": lambda z: reject_log_odds(z, 3),
    "max-logit": lambda z: -z[:, :3].amax(1),
    "energy": lambda z: -2 * (z[:, :3] / 2).logsumexp(1),
    "own softmax": lambda z: 1 - z.softmax(1).max(1).values,
    "own log-softmax": lambda z: -F.log_softmax(z, -1).mean(1),
    "own number": lambda z: torch.sigmoid(z[:, 0].double() - z[:, 1]).float(),
}


def scored_by(score, model):
    def forward(images):
        logits = model(images)
        return Output(SCORES[score](logits), logits, 3)

    return forward


def gated(classifier, discriminator):
    """ProoD's log p, around a classifier that is never bounded."""

    def log_probabilities(images):
        def rule(lower, upper):
            least = F.logsigmoid(-upper) - math.log(3)
            return least, torch.logaddexp(F.logsigmoid(upper), least)

        gate = discriminator(images)
        return vouched(
            lambda: (gate.sigmoid() * classifier(images).softmax(1) + (-gate).sigmoid() / 3).log(), gate, rule
        )

    return log_probabilities


def both_bounds(forward, images, threat, score="own"):
    """For each output, the boxes from intervals, and then those from backward bounds."""
    intervals = Intervals(graph_of(forward, score, images), threat, images.device)
    tightening = Tightening(intervals, 1 << 16)
    backward = [tightening.outputs(image) for image in images.split(1)]
    joined = {
        name: type(box).between(
            *(torch.cat([getattr(each[name], end) for each in backward]) for end in ("lower", "upper"))
        )
        for name, box in backward[0].items()
    }
    return intervals.outputs(images), joined


def points_in(threat, images, forward, draws=8, steps=12):
    """Rows of points in each image's ball: random ones on its surface, and climbs of the score both ways."""
    centres = images.repeat(draws, 1, 1, 1)
    project, signs = threat.projection(centres), (-1) ** torch.arange(draws).repeat_interleave(len(images))
    points = [centres, project(centres + threat.eps * threat.direction(threat.noise_for(centres, range(len(centres)))))]
    for step in range(steps):
        here = points[-1].clone().requires_grad_()
        (gradient,) = torch.autograd.grad((signs * forward(here).score).sum(), here)
        points.append(project(points[-1] + 2 * threat.eps / (1 + step / 2) * threat.direction(gradient)))
    return torch.cat(points)
