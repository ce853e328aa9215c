import numpy as np
import pytest

from oodarena.audit.regression import compared_cells
from tests.support import invented_run


def run_that_cost(costs):
    scores = np.arange(len(costs))
    run = invented_run(np.arange(50), {"far": {"clean": scores + 2, "race": scores}})
    run.groups["far"].columns["race"]["gradients"] = np.float32(costs)
    return run


@pytest.mark.parametrize(
    ("published", "fresh", "passes"),
    [
        ([50] * 32 + [55] * 32, [90] * 16, True),  # These 16 may have been the dear ones of their batch.
        ([90] * 64, [50] * 16, False),
        ([50] * 32 + [55] * 32, [90] * 64, False),
    ],
)
def test_costs_are_compared_wherever_they_are_of_the_same_images(published, fresh, passes):
    outcomes = compared_cells(run_that_cost(published), run_that_cost(fresh))
    assert all(outcome.passed for outcome in outcomes) == passes
