from functools import partial

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from oodarena.attacks.race.kinks import POOL_SHARPNESS
from oodarena.attacks.race.soft_backward import SoftBackward


def assigned(x):
    x[x < 0] = 0
    return x


RELUS = {
    "module": nn.ReLU(),
    "in place": nn.ReLU(inplace=True),
    "method in place": torch.Tensor.relu_,
    "operator": torch.ops.aten.relu.default,
    "keyword": lambda x: torch.relu(input=x),
    "leaky": lambda x: F.leaky_relu(x, 1e-9),
    "leaky in place": lambda x: F.leaky_relu_(x, 0.0),
    "prelu": nn.PReLU(3, 0.0),
    "rrelu": nn.RReLU(0, 0).eval(),
    "threshold": nn.Threshold(0, 0),
    "hardtanh": nn.Hardtanh(0, 1e6),
    "relu6": lambda x: 1e3 * F.relu6(x / 1e3),
    "clamp": lambda x: x.clamp(min=0),
    "clamp to infinity": lambda x: x.clamp_(0, torch.inf),
    "clamp by a tensor": lambda x: x.clamp(min=torch.zeros(())),
    "clip": lambda x: torch.clip(x, 0, None),
    "clamp_min": lambda x: x.clamp_min(0),
    "clamp_max": lambda x: -(-x).clamp_max(0),
    "maximum": lambda x: torch.maximum(x, torch.zeros_like(x)),
    "max": lambda x: torch.max(torch.zeros(1), x),
    "minimum": lambda x: -torch.minimum(-x, torch.zeros(())),
    "abs": lambda x: (x + abs(x)) / 2,
    "where": lambda x: torch.where(x > 0, x, 0),
    "where, turned": lambda x: torch.where(x <= 0, torch.zeros_like(x), x),
    "where, leaky": lambda x: x.where(x >= 0, 0 * x),
    "mask": lambda x: x * (x > 0),
    "cast mask": lambda x: (x > 0).float() * x,
    "masked_fill": lambda x: x.masked_fill(x < 0, 0),
    "assignment": assigned,
}
OTHERS = {
    "leaky": nn.LeakyReLU(0.2),
    "prelu": nn.PReLU(3, 1.5),
    "relu6": lambda x: nn.ReLU6(inplace=True)(9 * x),
    "hardsigmoid": lambda x: F.hardsigmoid(4 * x),
    "clamp by tensors": lambda x: x.clamp(torch.tensor(-0.5), torch.full((7,), 0.5)),
    "clamp by computed tensors": lambda x: x.clamp(x.flip(3) - 1, x.flip(2) + 1),
    "maxout": lambda x: torch.maximum(x[:, :1], x[:, 1:]),
    "min": lambda x: x.min(x.flip(2)),
    "amax": lambda x: x.amax((2, 3)),
    "max along an axis": lambda x: x.max(dim=1, keepdim=True).values,
    "min along an axis": lambda x: torch.min(x, 2)[0],
    "pool": nn.MaxPool2d(2),
    "overlapping pool": nn.MaxPool2d(3, 2, 1),
    "ragged pool": nn.MaxPool2d((3, 2), (1, 2), (1, 0), 2, ceil_mode=True),
    "pool with indices": lambda x: F.max_pool2d(x, 2, return_indices=True)[0],
    "global pool": nn.AdaptiveMaxPool2d(1),
    "gelu": nn.GELU("tanh"),
    "silu": nn.SiLU(inplace=True),
    "elu": nn.ELU(0.5, inplace=True),
    "hardswish": nn.Hardswish(),
    "softplus": nn.Softplus(5),
    "elu by where": lambda x: torch.where(x > 0, x, x.exp() - 1),
    "a view in place": lambda x: x[:, 1:].relu_() + x[:, :2],
}


def noise(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def value_and_slope(function, mode, inside=False):
    inputs = noise(2, 3, 6, 7).requires_grad_()
    with mode:
        outputs = function(inputs * 1)
        pull = partial(torch.autograd.grad, outputs, inputs, noise(*outputs.shape, seed=1))
        slope = pull() if inside else None
    return outputs.detach(), (slope or pull())[0]


def test_the_slope_of_relu_is_a_sigmoid_that_leans_the_attacks_way():
    inputs = torch.tensor([[-3.0, -1.0, 1.0, 3.0]], requires_grad=True)
    with SoftBackward(0.5):
        outputs = inputs.relu()
    (slopes,) = torch.autograd.grad(outputs, inputs, torch.tensor([[1.0, -1, 1, -1]]))
    assert slopes == pytest.approx(torch.tensor([[-8, -4, 4, 8]]).div(3).sigmoid() * torch.tensor([1, -1, 1, -1]))


@pytest.mark.parametrize("name", RELUS)
def test_every_spelling_of_relu_is_rounded_alike(name):
    expected, found = (value_and_slope(relu, SoftBackward(0.5)) for relu in (torch.relu, RELUS[name]))
    torch.testing.assert_close(found, expected)


@pytest.mark.parametrize("name", [*OTHERS, *(f"relu: {name}" for name in RELUS)])
def test_values_are_exact_and_slopes_tend_to_those_of_autograd(name):
    function = OTHERS.get(name) or RELUS[name.removeprefix("relu: ")]
    exact = value_and_slope(function, torch.enable_grad())
    assert torch.equal(value_and_slope(function, SoftBackward(1))[0], exact[0])
    torch.testing.assert_close(value_and_slope(function, SoftBackward(1e-7)), exact)
    torch.testing.assert_close(value_and_slope(function, SoftBackward(1), inside=True), exact)


@pytest.mark.parametrize("name", sorted(set(OTHERS) - {"elu by where", "clamp by computed tensors"}))
def test_other_kinks_are_rounded_too(name):
    exact, soft = (value_and_slope(OTHERS[name], mode)[1] for mode in (torch.enable_grad(), SoftBackward(1)))
    assert (soft - exact).abs().max() > 0.01


def test_a_rounded_pool_has_the_slope_of_a_log_sum_exp():
    def smooth(x):
        width = x.detach()[..., ::2, ::2].abs().mean((1, 2, 3), keepdim=True) / POOL_SHARPNESS
        return width * F.avg_pool2d((x / width).exp(), 3, 2, 1).log()

    found = value_and_slope(nn.MaxPool2d(3, 2, 1), SoftBackward(1))[1]
    torch.testing.assert_close(found, value_and_slope(smooth, torch.enable_grad())[1])


def test_each_channel_is_rounded_by_how_far_it_moved():
    before = torch.zeros(2, 2, 4, 4, requires_grad=True)
    with SoftBackward(0, 1) as first:
        before.relu()
    moves = torch.tensor([[1.0, -2.0], [30.0, -0.4]]).view(2, 2, 1, 1)
    after = (before.detach() + moves).requires_grad_()
    with SoftBackward(0, 2, first.samples):
        outputs = after.relu()
    assert torch.autograd.grad(outputs.sum(), after)[0] == pytest.approx((after.detach().sign() / 2 + 1 / 3).sigmoid())


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_units_that_stood_still_have_their_exact_slope(dtype):
    inputs = torch.tensor([[-100.0, -1.0, 1.0, 100.0]], dtype=dtype, requires_grad=True)
    with SoftBackward(0, 2, [inputs.detach()]):
        outputs = inputs.relu()
    assert torch.autograd.grad(outputs.sum(), inputs)[0].tolist() == [[0, 0, 1, 1]]


def test_batch_mates_change_no_slope_where_tokens_come_first():
    def slope(tokens):
        tokens = tokens.clone().requires_grad_()
        with SoftBackward(0.5):
            total = tokens.relu().sum()
        return torch.autograd.grad(total, tokens)[0][:, 0]

    tokens = noise(5, 2, 8) * torch.tensor([1, 100]).view(2, 1)
    assert torch.equal(slope(tokens), slope(tokens[:, :1]))
