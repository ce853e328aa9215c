import pytest
import torch
from torch import nn

from oodarena.base.hardware import seeded
from scripts.exact_optima import SOLVED_WITHIN, Program, worst_cases
from tests.support import by_msp, random_images


def relu_network(seed, pixels, classes):
    with seeded(seed, torch.device("cpu")):
        layers = nn.Linear(pixels, 6), nn.ReLU(), nn.Linear(6, 6), nn.ReLU(), nn.Linear(6, classes)
    network = nn.Sequential(nn.Flatten(), *layers).requires_grad_(False)
    for layer in layers[::2]:
        layer.weight *= 4
    return network


@pytest.mark.parametrize("seed", range(3))
def test_the_solver_agrees_with_a_fine_grid_over_two_pixels(seed):
    network, side = relu_network(seed, 2, 3), torch.linspace(0.1, 0.9, 401)
    lowest = by_msp(network)(torch.cartesian_prod(side, side).view(-1, 1, 1, 2)).score.min()
    exact = Program(network, torch.full((1, 1, 2), 0.5), 0.4).lowest_score()
    assert -2 * SOLVED_WITHIN <= lowest - exact < 0.01


@pytest.mark.parametrize(("seed", "classes", "eps"), [(0, 2, 0.2), (1, 3, 0.1), (2, 4, 0.03)])
def test_the_exact_worst_case_lies_between_the_bound_and_race(seed, classes, eps):
    found = worst_cases(relu_network(seed, 16, classes), random_images(4, seed, (1, 4, 4)), eps, race=("race",))
    assert (found["bound"] <= found["exact"]).all()
    assert (found["exact"] <= found["race"] + 2 * SOLVED_WITHIN).all()
    assert (found["race"] - found["exact"]).min() < 0.01
