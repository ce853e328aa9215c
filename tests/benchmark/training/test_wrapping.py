"""prood, trained whole or around a classifier that is trained already."""

from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from oodarena import InputError, evaluate, train
from oodarena.loading.weights import load_weights
from tests.support import figure, network, pixels, shipped

MODEL = """
from torch import nn
from tests.support import network

class Keyed(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = network("oe")

    def forward(self, x):
        return {"logits": self.inner(x * 0.5 + 0.25)}
"""


@pytest.fixture
def prood(fashion):
    return partial(train, "prood", "fashion", id_train=fashion["train"], outliers=fashion["ood"], epochs=1, quiet=True)


@pytest.fixture
def run(fashion):
    return partial(evaluate, id=fashion["id"], ood={"digits": fashion["ood"]}, n=32, eps=0.1, quiet=True)


def oes_accuracy(fashion):
    images, labels = fashion["id"]
    return 100 * np.mean(network("oe")(pixels(images)).argmax(1).numpy() == labels)


def test_a_wrapped_checkpoint_keeps_its_weights_and_accuracy_and_gains_a_floor(prood, run, fashion):
    path = prood(checkpoint=shipped("oe"), epochs=15, ramp=10)
    tensors, card = load_weights(path)
    assert all(
        torch.equal(tensor, tensors[f"classifier.{name}"]) for name, tensor in network("oe").state_dict().items()
    )
    assert (card.stages["discriminator"].updates, card.needs) == (150, {})
    table = run(checkpoint=path, attacks="fast", force=True)
    assert figure(table, "acc", "clean", "id") == pytest.approx(oes_accuracy(fashion), abs=0.4)
    assert 70 < figure(table, attack="certified") <= figure(table)


def test_any_classifier_and_shift_share_one_discriminator_whatever_the_normalisation(prood, run, fashion):
    Path("model.py").write_text(MODEL)
    torch.save(network("oe").state_dict(), "bare.pt")
    named = {"model": "model.py:Keyed"}
    paths = [
        prood(out="out", label="card", checkpoint=shipped("oe"), shift=1),
        prood(out="out", label="bare", checkpoint="bare.pt", arch="tiny", shift=1),
        prood(out="out", label="model", normalize="0.25:0.5", shift=1, **named),
        prood(out="out", label="other", checkpoint=shipped("plain"), shift=0),
    ]
    assert len(list(Path("out").glob("discriminator-*"))) == 1
    with pytest.raises(InputError, match=r"--model model\.py:Keyed"):
        run(checkpoint=paths[2], attacks="none")
    clean = partial(run, attacks="none", certify=False, force=True)
    tables = [clean(checkpoint=paths[0]), clean(checkpoint=paths[1]), clean(checkpoint=paths[2], **named)]
    assert [figure(table, "mmsp", "clean") for table in tables] == pytest.approx(
        [figure(tables[0], "mmsp", "clean")] * 3, rel=1e-4
    )
    with pytest.raises(InputError, match=r"trained with classifier"):
        prood(out="out", label="other", checkpoint=shipped("oe"), shift=0)


def test_unwrapped_its_classifier_learns_through_the_frozen_discriminator(prood, run):
    path = prood(out="out", epochs=2, id_only_epochs=0, shift=3)
    (stage,) = (load_weights(path)[0] for path in Path("out").glob("discriminator-*"))
    tensors = load_weights(path)[0]
    assert all(torch.equal(tensor, tensors[f"discriminator.network.{name}"]) for name, tensor in stage.items())
    assert figure(run(checkpoint=path, attacks="none", force=True), "acc", "clean", "id") > 40


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (lambda: {"checkpoint": shipped("ours")}, "14 outputs"),
        (lambda: {"checkpoint": shipped("prood")}, "cannot be wrapped"),
        (lambda: {"model": nn.Sequential(network("oe"), nn.Softmax(1))}, "ends in a softmax"),
        (lambda: {"model": nn.Sequential(nn.Flatten(), nn.Linear(784, 1), nn.ZeroPad1d((0, 9)))}, "near chance"),
        (lambda: {"checkpoint": "mine.safetensors", "out": "mine.safetensors", "overwrite": True}, "another --out"),
    ],
)
def test_a_classifier_that_cannot_be_wrapped_is_refused_before_training(prood, options, cause):
    with pytest.raises(InputError, match=cause):
        prood(**options())
    assert not list(Path().rglob("*.safetensors"))


def test_other_methods_refuse_to_wrap(refused):
    assert "prood wraps" in refused("train --detector oe --checkpoint", shipped("plain"))
