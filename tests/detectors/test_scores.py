"""The fourteen scores: their values against pytorch-ood's, their direction, and their gradients."""

from contextlib import ExitStack
from tempfile import mkdtemp

import numpy as np
import pytest
import torch
from pytorch_ood import detector as library
from torch import nn

from oodarena import InputError
from oodarena.detectors.classifier import TrainingFeatures
from oodarena.detectors.networks.names import NORMALIZATIONS
from oodarena.detectors.scores import SCORES
from oodarena.loading.choice import DetectorChoice
from oodarena.loading.detectors import load_detectors
from oodarena.loading.setting import Setting
from oodarena.stats.metrics import auc
from tests.support import measured, network, pixels, random_images, random_network, shipped

TRAIN, LABELS, TEST = random_images(400, 1), torch.arange(400) % 4, random_images(30, 2)


def ours(model, score, **options):
    def fit(classifier, fingerprint, size):
        return TrainingFeatures(classifier.run(TRAIN).features, LABELS), ""

    choice = DetectorChoice(model=model, scores=(score,), **options)
    return load_detectors(choice, Setting(TEST[:4], 4, fit), ExitStack())[0].forward(TEST).score.detach().float()


@pytest.fixture
def model():
    model = random_network(4, hidden=40)
    # No unit may be dead, since the two libraries regularise a singular covariance differently.
    model[1].bias += 0.1 - model[1].weight.sum(1) / 2
    model[3].weight *= 5
    return model


def peers(model):
    """Each peer, with the map from our value to its value."""
    body, head = model[:3], model[3]
    maps = {"backbone": lambda images: body(images)[:, :, None, None], "head": lambda found: head(found.flatten(1))}
    last = {"w": head.weight, "b": head.bias}
    negated_msp = lambda odds: -(-odds).sigmoid()  # noqa: E731
    return {
        "msp": (lambda: library.MaxSoftmax(model), negated_msp),
        "max-logit": (lambda: library.MaxLogit(model), None),
        "energy": (lambda: library.EnergyBased(model), None),
        "entropy": (lambda: library.Entropy(model), None),
        "gen": (lambda: library.GEN(model), None),
        "odin:temperature=2:step=0.01": (lambda: library.ODIN(model, eps=0.01, temperature=2), negated_msp),
        "mahalanobis": (lambda: library.Mahalanobis(body), lambda distance: distance / len(TRAIN)),
        "knn": (lambda: library.KNN(nn.Sequential(body, Normalised()), k=50), None),
        "vim": (lambda: library.ViM(body, d=20, **last), None),
        "react": (lambda: library.ReAct(**maps, threshold=np.percentile(body(TRAIN), 90)), None),
        "ash": (lambda: library.ASH(**maps, variant="ash-s", percentile=0.95), None),
        "ash:variant=b:percentile=70": (lambda: library.ASH(**maps, variant="ash-b", percentile=0.7), None),
        "ash:variant=p": (lambda: library.ASH(**maps, variant="ash-p", percentile=0.95), None),
        "scale": (lambda: library.SCALE(**maps, percentile=0.85), None),
        "dice": (lambda: library.DICE(body, p=0.9, **last), None),
    }


class Normalised(nn.Module):
    def forward(self, features):
        return nn.functional.normalize(features)


@pytest.mark.parametrize("score", peers(random_network(4)))
def test_values_equal_pytorch_oods(model, score):
    make, convert = peers(model)[score]
    peer = make()
    if score in ("mahalanobis", "knn", "vim", "dice"):
        peer.fit(torch.utils.data.DataLoader(torch.utils.data.TensorDataset(TRAIN, LABELS), 100))
    found = ours(model, score)
    assert (convert(found) if convert else found) == pytest.approx(peer(TEST).detach().float(), rel=2e-3, abs=1e-5)


def test_gen_over_the_likeliest_classes(model):
    top = model(TEST).double().softmax(1).sort().values[:, -2:]
    assert ours(model, "gen:top=2") == pytest.approx(((top * (1 - top)) ** 0.1).mean(1), rel=1e-5)
    assert torch.equal(ours(model, "gen:top=100"), ours(model, "gen"))


def test_odins_step_in_pixels_is_one_over_the_data_sets_own_deviations(model):
    mean, std = (torch.tensor(part).view(3, 1, 1) for part in NORMALIZATIONS["openood-cifar100"])
    peer = library.ODIN(model, eps=0.01, temperature=2, norm_std=std.flatten().tolist())
    found = ours(model, "odin:temperature=2:step=0.01:pixels=true", normalize="openood-cifar100")
    assert -(-found).sigmoid() == pytest.approx(peer((TEST - mean) / std).detach(), abs=1e-5)


def test_reject_is_the_log_odds_of_the_reject_mass():
    model = random_network(6)
    assert ours(model, "reject").sigmoid() == pytest.approx(model(TEST).softmax(1)[:, 4:].sum(1), abs=1e-6)


@pytest.mark.parametrize("gain", [1e-3, 1e3])
def test_mahalanobis_does_not_depend_on_the_features_scale(model, gain):
    before = ours(model, "mahalanobis")
    model[1].weight *= gain
    model[1].bias *= gain
    assert ours(model, "mahalanobis") == pytest.approx(before, rel=1e-3)


@pytest.mark.parametrize("score", ["msp", "entropy", "gen"])
def test_huge_logits_do_not_saturate_into_ties(model, score):
    model[3].weight *= 20
    model[3].bias[0] += 60
    assert len(ours(model, score).unique()) == len(TEST)


@pytest.mark.parametrize("score", SCORES)
def test_each_score_points_the_right_way_and_can_be_attacked(fashion, score):
    """Random pixels are far from clothes in any sense, and the network has learnt to doubt outliers."""
    options = {"id_train": fashion["train"], "ood": random_images(2, shape=(1, 28, 28)), "attacks": "race,pgd,apgd"}
    name = "atom" if score == "reject" else "oe"
    run = measured(fashion, checkpoint=shipped(name), score=score, **options)
    clean, *attacked = (column["score"] for column in run.pooled("mixed").columns.values())
    assert auc(run.id_scores, clean) > 50
    assert (np.array(attacked[:3]) < clean).all()


def test_no_score_is_fitted_on_test_images(fashion):
    with pytest.raises(InputError, match="never fitted on test images"):
        measured(fashion, "plain", score="knn", id_train=fashion["id"])
    with pytest.raises(InputError, match="--id-train"):
        measured(fashion, "plain", score="knn")


def test_fitting_is_done_once_and_scores_share_one_pass(fashion):
    seen, model = [], network("plain")
    model.register_forward_hook(lambda module, inputs, output: seen.append(len(output)))
    options = {"model": model, "id_train": fashion["train"], "attacks": "none"}

    def images_seen(score):
        seen.clear()
        measured(fashion, score=score, out=mkdtemp(dir="."), **options)
        return sum(seen)

    first, again = images_seen("knn"), images_seen("knn")
    assert first - again == len(fashion["train"][0]) - 2
    assert images_seen("knn,vim") - again < again - len(fashion["id"][0])


def test_features_can_come_from_a_named_layer(fashion):
    run = measured(fashion, "plain", score="knn:k=1", features="layers.1", id_train=fashion["train"], attacks="none")

    def features(images):
        blocks = nn.functional.pixel_unshuffle(pixels(images), 2)
        return nn.functional.normalize(network("plain").layers[:2](blocks).mean((2, 3))).detach().double()

    nearest = torch.cdist(features(fashion["id"][0]), features(fashion["train"][0])).amin(1)
    assert np.sort(run.id_scores) == pytest.approx(nearest.sort().values.numpy(), abs=1e-4)
