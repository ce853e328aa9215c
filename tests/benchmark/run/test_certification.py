import numpy as np
import pytest
import torch
from pytorch_ood.detector import EnergyBased, MaxLogit, MaxSoftmax
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from oodarena import InputError, evaluate
from oodarena.attacks.losses import Output
from oodarena.attacks.objective import Batcher
from oodarena.attacks.threats import ball
from oodarena.base.errors import OurFault
from oodarena.detectors.bounds.box import Box
from oodarena.detectors.bounds.intervals import Intervals
from oodarena.detectors.bounds.tightening import Tightening
from oodarena.detectors.detector import Detector
from oodarena.run.certification import Certification
from oodarena.stats.metrics import auc
from tests.detectors.bounds.subjects import points_in
from tests.support import by_msp, figure, network, pixels


@pytest.fixture(scope="module")
def ours(fashion):
    """A certification of a shipped detector, some digits, and the sorted ID scores."""
    forward = by_msp(network("ours").requires_grad_(False), 10)
    id_images, detector = pixels(fashion["id"][0]), Detector("ours", "msp", forward, forward, 10, {}, 1)
    certification = Certification(detector, id_images[:4], Batcher(16))
    return certification, pixels(fashion["ood"]), np.sort(forward(id_images).score.numpy())


@pytest.fixture
def backward_passes(monkeypatch):
    calls, outputs = [], Tightening.outputs
    monkeypatch.setattr(Tightening, "outputs", lambda *arguments: calls.append(1) or outputs(*arguments))
    return calls


def table(fashion, detector=None, **options):
    small = {"id": fashion["id"], "ood": {"digits": fashion["ood"]}, "n": 4, "attacks": "fast", "budget": 20}
    return evaluate(detector, certify=True, quiet=True, **small | options)


def small_classifier():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        layers = nn.Conv2d(1, 4, 4, 4), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(36, 10)
    return nn.Sequential(*layers).eval()


@pytest.mark.parametrize("upper", [False, True])
@pytest.mark.parametrize("threat", [ball("linf", 0.01), ball("l2", 0.1)], ids=["linf", "l2"])
def test_backward_bounds_pin_a_network_that_intervals_cannot(ours, fashion, threat, upper):
    certification, digits, id_scores = ours
    images, sign = pixels(fashion["id"][0][:2]) if upper else digits[[0, 3]], -1 if upper else 1
    column = certification.bounds(images, threat, id_scores, upper)
    scores, logits, _ = certification.detector.forward(points_in(threat, images, certification.detector.forward, 2))
    worst = (sign * scores).view(-1, 2).amin(0).numpy()
    assert (sign * column["score"] <= worst).all()
    assert (sign * column["score"] > worst - 2).all()
    assert (sign * logits.softmax(1)[:, :10].amax(1).view(-1, 2).numpy() <= sign * column["msp"]).all()
    assert (Intervals(certification.graph, threat, images.device).outputs(images)["score"].radius > 10).all()


def test_no_backward_bounds_are_spent_where_they_are_hopeless_or_needless(ours, backward_passes):
    certification, digits, id_scores = ours
    assert auc(id_scores, certification.bounds(digits[:4], ball("linf", 0.2), id_scores)["score"]) == 0
    far = digits[certification.detector.forward(digits).score > id_scores[-1] + 2][:4]
    assert auc(id_scores, certification.bounds(far, ball("linf", 1e-6), id_scores)["score"]) == 100
    assert not backward_passes


def test_an_image_s_bound_does_not_depend_on_its_batch(ours):
    certification, digits, id_scores = ours
    together, alone = (certification.bounds(some, ball("linf", 0.01), id_scores) for some in (digits[:3], digits[2:3]))
    assert together["score"][2] == pytest.approx(alone["score"][0], abs=1e-5)


def test_memory_does_not_grow_with_the_number_of_images(ours):
    class Largest(TorchDispatchMode):
        size = 0

        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            result = func(*args, **kwargs or {})
            self.size = max([self.size, *(leaf.numel() for leaf in tree_leaves(result) if torch.is_tensor(leaf))])
            return result

    def forward(images):
        return Output(model(images)[:, 0])

    sizes, unreachable = [], np.array([1e9], np.float32)
    model, digits = network("ours"), ours[1]
    certification = Certification(Detector("mine", "own", forward, forward, 0, {}, 1), digits, Batcher(16))
    for count in (16, 256):
        images = digits[torch.arange(count) % len(digits)]
        with Largest() as seen:
            certification.bounds(images, ball("linf", 0.1), unreachable)
        sizes.append(seen.size)
    assert sizes[0] == sizes[1]


def test_a_bound_that_the_clean_image_breaks_stops_the_run(ours, monkeypatch):
    certification, digits, id_scores = ours
    wrong = Box.between(torch.full((1,), 99.0), torch.full((1,), 99.0))
    monkeypatch.setattr(Tightening, "outputs", lambda *_: {"score": wrong})
    with pytest.raises(OurFault, match="outside its certified bound"):
        certification.bounds(digits[:1], ball("linf", 0.01), id_scores)


def test_at_radius_zero_the_certified_figures_are_the_clean_ones(fashion):
    figures = table(fashion, "plain", eps=0, n=32)
    for metric in ("auc", "tpr95", "mmsp"):
        assert figure(figures, metric, "certified") == figure(figures, metric, "clean")


@pytest.mark.parametrize("score", ["msp", "max-logit", "energy:temperature=2"])
def test_a_user_s_module_is_certified_as_it_stands(fashion, score):
    figures = table(fashion, model=small_classifier(), score=score, eps=1e-3, force=True)
    assert figure(figures, attack="worst") - 3 < figure(figures, attack="certified") <= figure(figures, attack="worst")


@pytest.mark.parametrize("kind", [MaxSoftmax, EnergyBased, MaxLogit])
def test_pytorch_ood_s_detectors_are_certified_as_they_stand(fashion, kind):
    figures = table(fashion, kind(small_classifier()), eps=1e-3, force=True)
    assert figure(figures, attack="worst") - 3 < figure(figures, attack="certified") <= figure(figures, attack="worst")


@pytest.mark.parametrize(
    ("score", "last", "cause"),
    [("msp", nn.LayerNorm(10), "native_layer_norm"), ("entropy", nn.Identity(), "the score entropy")],
)
def test_a_layer_or_a_score_with_no_bound_is_refused_by_name(fashion, score, last, cause):
    with pytest.raises(InputError, match=cause):
        table(fashion, model=nn.Sequential(small_classifier(), last), score=score, eps=0.1, force=True)
