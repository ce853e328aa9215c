"""What the preflight says of labels and normalisations, and runs on devices without float64."""

from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

import oodarena
from oodarena import InputError
from oodarena.attacks.objective import Batcher
from oodarena.detectors.networks.names import NORMALIZATIONS
from oodarena.detectors.scores import SCORES
from oodarena.loading.choice import DetectorChoice
from oodarena.run.data_choice import DataChoice, resolve_suite
from oodarena.run.inputs import load_inputs, open_detectors
from oodarena.run.preflight import preflight
from tests.support import figure, measured, network, pixels, shipped

LETTERS = "abcdefghij"


@pytest.fixture
def without_g(fashion):
    """Class folders with none for class 6, and the right accuracy on them."""
    images, labels = (part[:60][fashion["id"][1][:60] != 6] for part in fashion["id"])
    for number, (image, label) in enumerate(zip(images, labels, strict=True)):
        Path("id", LETTERS[label]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image[..., 0]).save(f"id/{LETTERS[label]}/{number}.png")
    return 100 * float((network("plain")(pixels(images)).argmax(1).numpy() == labels).mean())


def accuracy(fashion, **options):
    table = oodarena.evaluate(model=network("plain"), id="id", ood=fashion["ood"], n=2, attacks="none", **options)
    return figure(table, "acc", "clean", "id")


def test_a_missing_class_folder_needs_a_class_map_and_an_empty_one_does_not(fashion, without_g, capsys):
    for options in ({}, {"classes": 10, "force": True}):
        with pytest.raises(InputError, match="--class-map"):
            accuracy(fashion, **options)
    assert accuracy(fashion, class_map=list(LETTERS), out="mapped") == pytest.approx(without_g)
    assert "classes: 10 real; the ID images are in 9, by their folders' names" in capsys.readouterr().err
    assert oodarena.verify("mapped", model=network("plain")).query("cell == 'id/accuracy'")["passed"].item()
    with pytest.raises(InputError, match="wrong class count"):
        accuracy(fashion, class_map=list(LETTERS + "kl"))
    Path("id/g").mkdir()
    assert accuracy(fashion) == pytest.approx(without_g)
    assert "no images in g" in capsys.readouterr().err


def test_a_loose_file_stops_only_a_detector_with_logits(fashion, without_g):
    Image.new("L", (28, 28)).save("id/loose.png")
    with pytest.raises(InputError, match=r"loose\.png.*--class-map none"):
        accuracy(fashion)
    assert accuracy(fashion, class_map=list(LETTERS)) == pytest.approx(without_g)
    model = network("oe")
    assert len(measured(fashion, lambda images: -model(images).amax(1), id="id", attacks="none").id_scores)


def test_the_hint_names_the_best_normalisation():
    """Two classes of red either side of ImageNet's mean. CIFAR's mean, which is near, gets most of them right."""
    mean, near = (NORMALIZATIONS[name].mean[0] for name in ("imagenet", "cifar"))
    images = torch.zeros(200, 3, 1, 1)
    images[:, 0, 0, 0] = mean + 4 * (near - mean) * torch.linspace(-1, 1, 200)
    model = nn.Sequential(nn.Flatten(), nn.Linear(3, 2, bias=False))
    model[1].weight.data = torch.tensor([[-1.0, 0, 0], [1, 0, 0]])
    with pytest.raises(InputError, match=r"accuracy 50\.0%.* but 100\.0% with --normalize imagenet"):
        oodarena.evaluate(model=model, id=(images, np.arange(200) >= 100), ood=1 - images)


class WithoutFloat64(TorchDispatchMode):
    """As Apple's MPS."""

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        if getattr(result, "dtype", None) == torch.float64:
            raise TypeError("this device has no float64")
        return result


@pytest.mark.parametrize("plug_in", [False, True])
def test_every_score_and_the_preflight_work_without_float64(fashion, plug_in):
    def by_numpy(images):
        return -images.detach().numpy().astype(np.float64).mean((1, 2, 3))

    choice = DetectorChoice(by_numpy) if plug_in else DetectorChoice(checkpoint=shipped("atom"), scores=tuple(SCORES))
    data = DataChoice(id=fashion["id"][0][:48], ood=fashion["ood"], id_train=fashion["train"])
    inputs, cpu = load_inputs(data, resolve_suite(data, choice), True), torch.device("cpu")

    def results():
        for detector in open_detectors(choice, inputs, cpu, True, ExitStack()):
            assert not preflight(detector, inputs, Batcher(8), cpu, True).noise
            yield detector.forward(pixels(fashion["id"][0][:48])).score.detach()

    with WithoutFloat64():
        narrow = list(results())
    for found, expected in zip(narrow, results(), strict=True):
        assert found.dtype == torch.float32
        assert (found - expected).abs().max() < 2e-3 * expected.std()
