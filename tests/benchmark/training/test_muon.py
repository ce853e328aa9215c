import pytest
import torch
from torch import nn

from oodarena.training.muon import FILTER_DECAY, Muon, orthogonalized


def normal(shape, seed):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


@pytest.mark.parametrize("shape", [(8, 72), (72, 8), (1, 9)])
def test_singular_vectors_stay_and_singular_values_come_near_one(shape):
    left, _, right = torch.linalg.svd(matrix := normal(shape, 0), full_matrices=False)
    middle = left.T @ orthogonalized(matrix) @ right.T
    assert middle == pytest.approx(middle.diag().diag(), abs=1e-4)
    assert middle.diag() == pytest.approx(1, abs=0.35)


def test_a_zero_gradient_gives_no_step():
    assert not orthogonalized(torch.zeros(4, 9)).any()


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_filters_follow_torchs_muon_and_the_rest_its_sgd(layout):
    start = normal((8, 4, 3, 3), 0)
    ours = [nn.Parameter(start.clone(memory_format=layout)), nn.Parameter(start.flatten(1).clone())]
    theirs = [nn.Parameter(start.flatten(1).clone()) for _ in ours]
    optimizers = [
        Muon(ours, 0.5, 0.9, weight_decay=0.01),
        torch.optim.Muon(theirs[:1], 0.5, FILTER_DECAY, 0.9),
        torch.optim.SGD(theirs[1:], 0.5, 0.9, weight_decay=0.01),
    ]
    for seed in range(1, 6):
        for parameter in ours + theirs:
            parameter.grad = normal(start.shape, seed).view(parameter.shape)
        for optimizer in optimizers:
            optimizer.step()
    moved, expected = (weight.detach().flatten() - start.flatten() for weight in (ours[0], theirs[0]))
    assert (moved - expected).norm() < 0.03 * expected.norm()  # torch's works in bfloat16.
    assert torch.equal(ours[1], theirs[1])
