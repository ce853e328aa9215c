"""PGD and APGD: against pyautoattack, and on scripted objectives."""

import weakref
from dataclasses import replace

import pytest
import torch
from pyautoattack.autopgd_base import APGDAttack

from oodarena.attacks.apgd import apgd, checkpoints
from oodarena.attacks.losses import Output, log_probability, margin, open_targets
from oodarena.attacks.objective import Batcher, Objective
from oodarena.attacks.pgd import pgd
from oodarena.attacks.threats import ball
from tests.support import by_msp, network, pixels, random_images, random_network

SEARCHES = {"pgd": lambda *arguments: pgd(*arguments, 0.01), "apgd": apgd}


class LibraryApgd(APGDAttack):
    def dlr_loss(self, logits, labels):
        return logits.log_softmax(1).amax(1)


def test_step_size_is_reviewed_where_autoattack_reviews_it():
    assert list(checkpoints(100)) == [22, 41, 57, 70, 80, 87, 93, 99]


def test_losses_are_the_papers_equations():
    logits = torch.tensor([[1.0, 3.0, 2.0, 4.0]])
    output, top, first = Output(torch.zeros(1), logits, 3), torch.tensor([-1]), torch.tensor([0])
    assert log_probability(output, top) == pytest.approx(logits.log_softmax(1)[:, 1])
    assert log_probability(output, first) == pytest.approx(logits.log_softmax(1)[:, 0])
    assert (margin(output, top), margin(output, first)) == (3 - 4, 1 - 4)


@pytest.mark.parametrize(("norm", "eps"), [("Linf", 0.1), ("L2", 1.5)])
def test_apgd_agrees_with_pyautoattack_within_the_spread_over_seeds(fashion, norm, eps):
    model, images, threat = network("acet"), pixels(fashion["ood"][::8]), ball(norm.lower(), eps)
    objective, ours, theirs = Objective(by_msp(model), log_probability), [], []
    for seed in range(4):
        start = threat.random_start(images, threat.noise(images.shape, torch.Generator().manual_seed(seed)))
        ours.append(apgd(objective, threat, images, open_targets(images), start, 100).score.mean())
        torch.manual_seed(100 + seed)
        library = LibraryApgd(model, n_iter=100, norm=norm, eps=eps, loss="dlr", device="cpu")
        theirs.append(objective.score(library.perturb(images, torch.zeros(len(images)).long(), best_loss=True)).mean())
    ours, theirs = torch.stack(ours), torch.stack(theirs)
    assert abs(ours.mean() - theirs.mean()) <= 3 * ((ours.var() + theirs.var()) / 4).sqrt()


@pytest.fixture
def float64():
    """So that rounding decides no comparison of losses."""
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize(("norm", "eps"), [("Linf", 0.1), ("L2", 0.7)])
def test_apgd_takes_pyautoattacks_very_steps_from_the_same_start(float64, norm, eps):
    model, images, threat = random_network(4), random_images(8), ball(norm.lower(), eps)
    start = threat.random_start(images, threat.noise(images.shape, torch.Generator().manual_seed(0)))
    library = LibraryApgd(model, n_iter=30, norm=norm, eps=eps, loss="dlr", device="cpu")
    library.init_hyperparam(images)
    theirs = library.attack_single_run(images, torch.zeros(8).long(), start)[0]
    ours = apgd(Objective(by_msp(model), log_probability), threat, images, open_targets(images), start, 30)
    assert ours.images == pytest.approx(theirs.detach(), abs=1e-5)


@pytest.mark.parametrize("best", [0, 3, 6])
@pytest.mark.parametrize("name", SEARCHES)
def test_the_best_point_is_returned_wherever_it_came(name, best):
    visited = []

    def scripted(points):
        visited.append(points.detach().clone())
        wander = (points * random_images(1, len(visited)).sub(0.5)).sum((1, 2, 3))
        return Output(wander - wander.detach() + abs(len(visited) - 1 - best))

    images = random_images(1)
    found = SEARCHES[name](Objective(scripted), ball("linf", 0.1), images, open_targets(images), images, 6)
    assert len(visited) == 7
    assert torch.equal(found.images, visited[best])
    assert found.score == 0


@pytest.mark.parametrize("name", SEARCHES)
def test_memory_does_not_grow_with_the_steps(name):
    def most_tensors_alive(steps):
        alive, counts = weakref.WeakValueDictionary(), []

        def detector(points):
            score = points.sin().sum((1, 2, 3))
            alive[len(counts), "points"], alive[len(counts), "score"] = points, score
            counts.append(len(alive))
            return Output(score)

        images = random_images(2)
        found = SEARCHES[name](Objective(detector), ball("linf", 0.1), images, open_targets(images), images, steps)
        assert not found.images.requires_grad
        return max(counts)

    assert most_tensors_alive(1000) == most_tensors_alive(10)


def test_batches_shrink_when_memory_runs_out():
    roomy = Objective(by_msp(random_network(3)))

    def cramped(points):
        if len(points) > 4:
            raise torch.OutOfMemoryError
        return roomy.detector(points)

    images, objective = random_images(21), replace(roomy, detector=cramped, batcher=Batcher(64))
    expected = roomy.slope(images, open_targets(images)).gradient
    assert objective.slope(images, open_targets(images)).gradient == pytest.approx(expected, abs=1e-6)
