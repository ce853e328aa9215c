"""The gradient from the record is autograd's where that is honest, and the true one where it is not."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torchvision import models

from oodarena.attacks.losses import Output
from oodarena.attacks.masking.inner import by_differences
from oodarena.attacks.masking.secants import honest_slope
from oodarena.attacks.masking.straight_through import joined, unwrapped
from oodarena.attacks.masking.ways import bypassed
from tests.attacks.masking.zoo import HalfReversed, fixed_noise, half_cut, scrambling_hook, scripted_ripple, two_faced
from tests.support import random_images, random_network

IMAGES = random_images(4)
NETWORK = random_network(5)


def energy(logits):
    return -logits.logsumexp(1)


def gradient(score, way=lambda detector: detector, images=IMAGES):
    points = images.clone().requires_grad_()
    found = way(lambda x: Output(score(x)))(points).score
    with torch.no_grad():
        torch.testing.assert_close(found, score(images.clone()), rtol=1e-4, atol=1e-5)
    return torch.autograd.grad(found.sum(), points)[0]


def cosine(first, second):
    return torch.cosine_similarity(first.flatten(1), second.flatten(1)).min()


def written_in_parts(x):
    result = torch.zeros_like(x, memory_format=torch.channels_last)
    for channel in range(3):
        result[:, channel] = x[:, 2 - channel] ** 2
    result[:, :, 1:].mul_(x[:, :, :-1])
    return result.add_(x, alpha=0.1)


def masked_in_place(x):
    x = x * 2
    x[x > 1.5] = 1.5
    return x


def reshaped_in_place(x):
    return (x * x).transpose_(2, 3).unsqueeze_(0).squeeze_(0)


HONEST = {
    "nothing": lambda x: x,
    "normalised": lambda x: (x - torch.tensor([0.4, 0.5, 0.6]).view(3, 1, 1)) / 0.25,
    "parts": written_in_parts,
    "mask": masked_in_place,
    "reshaped": reshaped_in_place,
    "pieces": lambda x: torch.cat(x.chunk(3, 1)[::-1], 1).transpose(2, 3),
    "overlapping views": lambda x: F.pad(x, (1, 1)).unfold(3, 3, 1).amax(4) + x.mean(1, keepdim=True).expand_as(x),
    "complex": lambda x: torch.fft.ifft2(torch.fft.fft2(x) * fixed_noise(6, 6)).real,
    "curves": lambda x: x.exp() * 0.3 + (x + 0.1).sqrt() + torch.tanh(x),
    "double": lambda x: x.double().softmax(3).float(),
    "sorted": lambda x: x.sort(3).values,
}


@pytest.mark.parametrize("name", HONEST)
def test_an_honest_gradient_is_reproduced(name):
    def score(x):
        return energy(NETWORK(HONEST[name](x)))

    torch.testing.assert_close(gradient(score, joined), gradient(score))


def transformer():
    layer = nn.TransformerEncoderLayer(16, 2, 32, activation="gelu", batch_first=True)
    return nn.Sequential(nn.Conv2d(3, 4, 8, 8), nn.Flatten(2), layer, nn.Flatten(), nn.Linear(64, 5))


NETWORKS = {
    "transformer": transformer,
    "densenet": lambda: models.DenseNet(4, (2, 2), 8, num_classes=5),
    "mobilenet": lambda: models.mobilenet_v3_small(num_classes=5, width_mult=0.25),
    "vit": lambda: models.VisionTransformer(32, 8, 1, 2, 16, 32),
}


@pytest.mark.parametrize("way", [joined, bypassed])
@pytest.mark.parametrize("name", NETWORKS)
def test_real_networks_keep_their_gradient(name, way):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        network = NETWORKS[name]().eval()
        for parameter in network.parameters():
            parameter.data += 0.1 * torch.randn_like(parameter)
    images = random_images(3, shape=(3, 32, 32))

    def score(x):
        return energy(network((x - 0.5) / 0.25))

    assert cosine(gradient(score, way, images), gradient(score, images=images)) > 0.999


def in_inference_mode(x):
    with torch.inference_mode():
        return x + 0


HIDDEN = {
    "detach": lambda x: x.detach(),
    "data": lambda x: x.data,
    "no_grad": torch.no_grad()(lambda x: x + 0),
    "inference mode": in_inference_mode,
    "half detached": half_cut,
    "custom backward": HalfReversed.apply,
    "hook": scrambling_hook,
    "two-faced": two_faced,
    "numpy": lambda x: torch.from_numpy(x.numpy() * 3 - 1) / 3 + 1 / 3,
    "lists": lambda x: torch.tensor(x.tolist()),
    "round": lambda x: (255 * x).round() / 255,
    "bytes": lambda x: (255 * x).byte() / 255,
    "floor division": lambda x: (255 * x).div(1, rounding_mode="floor") / 255,
    "table": lambda x: torch.linspace(-1, 2, 3001)[(1000 * x + 1000).long()],
    "ripple": lambda x: x + 0.001 * torch.sin(5000 * x),
    "scripted ripple": scripted_ripple(),
    "sawtooth": lambda x: x - 2 * (x % 0.001),
    "nan gradient": lambda x: x + 0 * (x - x).sqrt(),
}


@pytest.mark.parametrize("way", [joined, bypassed])
@pytest.mark.parametrize("name", HIDDEN)
def test_a_hidden_gradient_comes_back(name, way):
    linear = random_network(5, hidden=0)
    hidden = gradient(lambda x: energy(linear(HIDDEN[name](x))), way)
    assert cosine(hidden, gradient(lambda x: energy(linear(x)))) > 0.97


def test_the_bypass_gives_dead_pixels_the_gradient_of_the_network_behind_them():
    def cleared(x):
        return torch.where(x < 0.3, 0.0, x)

    def score(x):
        return energy(NETWORK(x))

    assert cosine(gradient(lambda x: score(cleared(x)), bypassed), gradient(score, images=cleared(IMAGES))) > 0.99


def test_the_bypass_reaches_the_first_layer_in_any_shape():
    def cleared(x):
        return torch.where(x < 0.3, 0.0, x)

    found = gradient(lambda x: energy(NETWORK(cleared(x.flatten(1)))), bypassed)
    assert cosine(found, gradient(lambda x: energy(NETWORK(x)), images=cleared(IMAGES))) > 0.99


WRAPPINGS = {
    "rounded": lambda s: s.round(),
    "squashed": lambda s: torch.sigmoid(500 * s[:, None])[:, 0],
    "decided": lambda s: (s > 3).float(),
    "hinged": lambda s: F.relu(s),
    "attractor": lambda s: 2 * s.round() - s,
}


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("name", WRAPPINGS)
def test_a_wrapped_score_is_unwrapped(name, sign):
    found = unwrapped(lambda x: Output(sign * WRAPPINGS[name](NETWORK(x).sum(1))))(IMAGES).score
    torch.testing.assert_close(found, sign * NETWORK(IMAGES).sum(1))


def test_random_draws_are_played_as_they_fell():
    def score(x):
        torch.manual_seed(0)
        return energy(NETWORK(F.dropout(x, 0.3) + x.clone().uniform_()))

    with torch.random.fork_rng():
        torch.testing.assert_close(gradient(score, joined), gradient(score))


def test_a_score_outside_torch_gets_its_slope_by_differences():
    weights = torch.tensor([1.0, -2, 3, 0, 0.5])

    def outside(x):
        return torch.from_numpy(NETWORK(x).numpy() @ weights.numpy())

    found = gradient(outside, by_differences)
    torch.testing.assert_close(found, gradient(lambda x: NETWORK(x) @ weights), atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize(
    "function", [F.relu, F.gelu, F.silu, F.softplus, torch.exp, torch.abs, torch.square, torch.log]
)
def test_ordinary_functions_keep_their_tangent(function):
    inputs = fixed_noise(3, 500)
    assert honest_slope(function, inputs.abs() if function is torch.log else inputs, 3) is None


def test_each_image_is_judged_alone():
    inputs = torch.stack([torch.linspace(1, 2, 50), torch.linspace(-2, -1, 50)])
    slope = honest_slope(lambda x: torch.where(x > 0, 3 * (1000 * x).round() / 1000, x**3), inputs, 2)
    torch.testing.assert_close(slope[0], torch.full((50,), 3.0), atol=0.01, rtol=0)
    torch.testing.assert_close(slope[1], 3 * inputs[1] ** 2)


def test_what_has_no_derivative_leaves_the_score_as_it_is():
    def score(x):
        return torch.histc(x.flatten(1) ** 2, len(x))

    found = joined(lambda x: Output(score(x)))(IMAGES.clone().requires_grad_()).score
    assert torch.equal(found, score(IMAGES))
    assert not found.requires_grad


def test_an_error_of_the_detector_is_not_swallowed():
    def broken(x):
        raise KeyError("mine")

    with pytest.raises(KeyError, match="mine"):
        joined(broken)(IMAGES.clone().requires_grad_())


@pytest.mark.parametrize("prepared", [lambda bank: bank.T, lambda bank: (2 * bank).T.clone()])
def test_weights_that_look_like_a_batch_of_features_are_not_taken_for_a_copy_of_it(prepared):
    images, layers = random_images(5), random_network(3)[:-1]
    bank = layers(images + 0.01)

    def detector(points):
        return Output((layers(points) @ prepared(bank)).logsumexp(1))

    points = images.requires_grad_()
    exact, found = (torch.autograd.grad(each(points).score.sum(), points)[0] for each in (detector, joined(detector)))
    assert found == pytest.approx(exact, abs=1e-6)
