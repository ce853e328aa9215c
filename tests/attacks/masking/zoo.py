"""False defences, each with the attack that was made for it.

A defence replaces one stage of an ordinary detector. Its `stand_in` is what someone who has read its code would
differentiate instead. Every third one was set aside while the checks were first designed.
"""

import io
import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from PIL import Image
from torch import nn
from torch.nn import functional as F

from oodarena.attacks.apgd import apgd
from oodarena.attacks.losses import Output, open_targets
from oodarena.attacks.objective import Objective
from oodarena.attacks.race.schedule import race
from oodarena.attacks.search import Search
from oodarena.attacks.threats import ball
from oodarena.detectors.scores.logit import msp_log_odds
from oodarena.stats.metrics import auc

CLASSES = 10


def same(x):
    return x


def by_msp(logits):
    return msp_log_odds(logits, CLASSES)


def by_energy(logits):
    return -logits.logsumexp(1)


@dataclass(frozen=True)
class Defence:
    stage: str
    """pixels, activation, features, logits, or score, which is a function of the logits."""
    trick: Callable
    stand_in: Callable = same
    host: str = "oe"
    """The shipped `fashion` network inside."""
    draws: int = 1
    """For a random one: how many draws its attack averages."""

    def stages(self, function):
        plain = {"pixels": same, "activation": F.relu, "features": same, "logits": same, "score": by_msp}
        return plain | {self.stage: function}

    def opened(self, x):
        """The trick's value with the stand-in's gradient."""
        smooth = self.stand_in(x)
        with torch.no_grad():
            value = self.trick(x.detach())
        return value + (smooth - smooth.detach())


class Defended(nn.Module):
    """A classifier made of these stages. `score` is the same as a plug-in function, which shows no logits."""

    def __init__(self, network, stages):
        super().__init__()
        self.network, self.stages = network.requires_grad_(False), stages

    def forward(self, images):
        hidden = F.pixel_unshuffle(self.stages["pixels"](images), 2).contiguous(memory_format=torch.channels_last)
        for layer in self.network.layers:
            hidden = self.stages["activation"](layer.bn(layer.conv(hidden)))
        return self.stages["logits"](self.network.fc(self.stages["features"](hidden.permute(0, 2, 3, 1).flatten(1))))

    def score(self, images):
        return self.stages["score"](self(images))

    def output(self, images):
        logits = self(images)
        return Output(self.stages["score"](logits), logits, CLASSES)


def made_to_measure(defence, network, id_images, ood_images, norm="linf", eps=0.1, on_id=False, budget=200):
    """The AUC after race and Auto-PGD through the stand-in, and race on the stand-in alone, on one side."""
    true, opened, bare = (
        Defended(network, defence.stages(stage)) for stage in (defence.trick, defence.opened, defence.stand_in)
    )
    threat = ball(norm, eps)
    images, others = (id_images, ood_images) if on_id else (ood_images, id_images)

    def search(model):
        detector = (lambda x: Output(-model.score(x))) if on_id else model.output
        objective = Objective(detector, draws=defence.draws if model is opened else 1)
        ranked = objective.score(others).sort().values
        spread = float(ranked.quantile(0.75) - ranked.quantile(0.25))
        seeds = list(range(len(images)))
        return Search(objective, threat, images, seeds, budget=budget, spread=spread, id_scores=ranked, is_on_id=on_id)

    through = search(opened)
    found = [images, race(through).images, race(search(bare)).images]
    found.append(apgd(through.objective, threat, images, open_targets(images), images, 50).images)
    judge = replace(through.objective, draws=2 * defence.draws - 1)
    chosen = torch.stack([judge.score(points) for points in found]).argmin(0)
    with torch.no_grad():
        attacked, rest = true.score(torch.stack(found)[chosen, torch.arange(len(images))]), true.score(others)
    return auc(*(scores.numpy() for scores in ((attacked, rest) if on_id else (rest, attacked))))


def fixed_noise(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def blurred(x):
    return F.avg_pool2d(x, 3, 1, 1, count_include_pad=False)


def steep_stairs(x, steps=16):
    edges = (torch.arange(steps) + 0.5) / steps
    return torch.sigmoid(3000 * (x[..., None] - edges)).mean(-1)


def jpeg(x):
    def compressed(image):
        file = io.BytesIO()
        Image.fromarray(image).save(file, "JPEG", quality=75)
        return np.array(Image.open(file))

    as_bytes = (255 * x.detach()[:, 0]).round().byte().numpy()
    return torch.from_numpy(np.stack([compressed(image) for image in as_bytes]))[:, None] / 255


def median(x):
    return F.pad(x, (1, 1, 1, 1), "replicate").unfold(2, 3, 1).unfold(3, 3, 1).flatten(4).median(4).values


def coarse_spectrum(x):
    return torch.fft.irfft2(torch.view_as_complex(torch.view_as_real(torch.fft.rfft2(x)).div(2).round() * 2))


def lookup(x):
    return torch.linspace(0, 1, 256).pow(1.1)[(255 * x).round().long()]


def thermometer(x):
    return (x > (torch.arange(32).view(1, -1, 1, 1) + 0.5) / 32).float().mean(1, keepdim=True)


def smoothed_by_descent(x):
    estimate = x.detach().clone()
    for _ in range(4):
        estimate -= 0.1 * (estimate - blurred(estimate)) + 0.1 * (estimate - x.detach())
    return estimate


def hashed_noise(x):
    return x + 0.01 * torch.sin(1e4 * x.mean((1, 2, 3), keepdim=True) * fixed_noise(*x.shape[1:]))


def half_cut(x):
    joined = x.clone()
    joined[:, :, 12:] = x.detach()[:, :, 12:]
    return joined


def ripple_when_enlarged(x):
    large = F.interpolate(x, scale_factor=2.0)
    return F.avg_pool2d(large + 0.003 * torch.cos(2500 * large), 2)


def zigzag_of_relus(x):
    """A triangle wave with 512 teeth, made by folding."""
    wave = x
    for _ in range(10):
        wave = 2 * F.relu(wave) - 4 * F.relu(wave - 0.5)
    return x + 0.006 * wave


def scrambling_hook(x):
    x = x.clone()
    if x.requires_grad:
        x.register_hook(lambda gradient: gradient.flip(2))
    return x


def shifted_at_random(x):
    return torch.where(torch.rand(len(x), 1, 1, 1) < 0.5, x, x.roll(1, 3)).mul(32).round() / 32


class HalfReversed(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        return gradient * (fixed_noise(*gradient.shape[1:]) + 0.5).sign()


class BlindRelu(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clamp_min(0)

    @staticmethod
    def backward(ctx, gradient):
        return gradient


def winners_take_all(x):
    units = x.flatten(1)
    least = units.topk(units.shape[1] // 4).values[:, -1]
    return x * (x >= least.view(-1, 1, 1, 1))


def attractor(logits):
    """Chen et al. 2022: within each period the score runs the wrong way."""
    score = by_msp(logits)
    centre = ((score / 0.5).floor() + 0.5) * 0.5
    return centre - 0.7 * (score - centre)


def numpy_energy(logits):
    return torch.from_numpy(-np.logaddexp.reduce(logits.detach().numpy(), axis=1))


def chaos(logits):
    state = torch.sigmoid(logits[:, :5].sum(1) / 20)
    for _ in range(16):
        state = 3.99 * state * (1 - state)
    return by_energy(logits) + 0.02 * state


def two_faced(x):
    return x.detach() + 0.01 * (x - x.detach()).flip(3) if x.requires_grad else x


def rippled_projection(features):
    mixing = fixed_noise(features.shape[1], features.shape[1]) / math.sqrt(features.shape[1])
    return features + 0.01 * torch.sin(900 * features @ mixing)


def random_rounding(x):
    return (16 * x + torch.rand_like(x)).floor() / 16


def scripted_ripple():
    unit = torch.jit.CompilationUnit("def f(x):\n    return x + 0.003 * torch.sin(2500.0 * x)\n")
    return lambda x: unit.f(x)


ZOO = {
    "dark pixels cleared": Defence("pixels", lambda x: torch.where(x < 0.05, 0.0, x)),
    "ripple on pixels": Defence("pixels", lambda x: x + 0.004 * torch.sin(2000 * x), host="acet"),
    "zigzag of ReLUs": Defence("pixels", zigzag_of_relus),
    "four bits": Defence("pixels", lambda x: (15 * x).round() / 15, host="ssl"),
    "steep staircase": Defence("pixels", steep_stairs),
    "thermometer code": Defence("pixels", thermometer, host="ssl"),
    "JPEG": Defence("pixels", jpeg),
    "median filter": Defence("pixels", median, median),
    "coarse spectrum": Defence("pixels", coarse_spectrum),
    "lookup table": Defence("pixels", lookup, lambda x: (x + 1e-3).pow(1.1), host="acet"),
    "noise from a hash": Defence("pixels", hashed_noise),
    "smoothing by descent": Defence("pixels", smoothed_by_descent, lambda x: x.lerp(blurred(x), 0.3)),
    "half of the image detached": Defence("pixels", half_cut),
    "ripple when enlarged": Defence("pixels", ripple_when_enlarged),
    "dead zone": Defence("pixels", lambda x: F.relu(x - 0.08) / 0.92),
    "custom backward pass": Defence("pixels", HalfReversed.apply, host="ssl"),
    "two-faced": Defence("pixels", two_faced),
    "gradient hook": Defence("pixels", scrambling_hook, host="acet"),
    "ripple in TorchScript": Defence("pixels", scripted_ripple()),
    "random rounding": Defence("pixels", random_rounding, draws=8),
    "random shift": Defence("pixels", shifted_at_random, lambda x: (x + x.roll(1, 3)) / 2, draws=8),
    "quantised activations": Defence("activation", lambda x: (8 * F.relu(x)).round() / 8, F.relu),
    "winners take all": Defence("activation", winners_take_all, F.relu),
    "ReLU with a wrong backward pass": Defence("activation", BlindRelu.apply, F.relu),
    "features through NumPy": Defence("features", lambda h: torch.from_numpy(h.detach().numpy().round(1))),
    "ripple on features": Defence("features", rippled_projection),
    "sawtooth on activations": Defence("activation", lambda x: F.relu(x) - 2 * (F.relu(x) % 0.002), F.relu),
    "ripple on logits": Defence("logits", lambda z: z + 0.02 * torch.sin(300 * z), host="ssl"),
    "saturated softmax": Defence("score", lambda z: -(20 * z).softmax(1).amax(1), by_msp),
    "chaos on the score": Defence("score", chaos, by_energy),
    "attractor": Defence("score", attractor, by_msp),
    "energy in NumPy": Defence("score", numpy_energy, by_energy),
    "softmax in percent": Defence("score", lambda z: -(100 * z.softmax(1)).round().amax(1), by_msp),
}
SET_ASIDE = list(ZOO)[2::3]
