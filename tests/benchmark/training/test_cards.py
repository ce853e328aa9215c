"""Weights of format 1, as releases 0.1.0 and 0.3.0 wrote them, beside today's."""

import shutil
from dataclasses import fields
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch

from oodarena import InputError, results, train
from oodarena.loading import weights
from oodarena.loading.weights import load_weights, save_weights
from oodarena.training.recipe import Recipe
from oodarena.training.trainer import Trainer
from tests.support import ROOT

OLD = ROOT / "tests/formats/1"


@pytest.mark.parametrize(
    ("path", "family"),
    [
        (OLD / "weights.safetensors", "f1218888baa2b039"),
        (OLD / "atom.unfinished.safetensors", "6ea1a468d6e75308"),
        (results.WEIGHTS / "cifar10-lite/ours.safetensors", "1a827971ffafbbaf"),
    ],
)
def test_an_old_card_opens_whole_and_keeps_the_family_that_old_runs_store(path, family):
    tensors, card = load_weights(path)
    assert card.recipe.keys() == {known.name for known in fields(Recipe)}
    assert card.family == family
    assert card.score == {"ours": "msp", "atom": "reject"}[card.method]
    save_weights(Path("again.safetensors"), tensors, card)
    assert load_weights(Path("again.safetensors"))[1] == card


def test_an_old_unfinished_job_resumes_with_its_momentum_and_joins_the_family_of_a_new_seed(monkeypatch):
    images = np.random.RandomState(0).randint(256, size=(24, 8, 8, 1)).astype("uint8")
    recipe = {"arch": "tiny", "optimizer": "sgd", "outlier_ratio": 2, "ramp": 0, "epochs": 3, "id_only_epochs": 0}
    data = {"id_train": (images[:16], np.arange(16) % 2), "outliers": images[16:]}
    atom = partial(train, "atom", batch_size=8, outlier_attack_steps=0, quiet=True, **recipe, **data)
    unbroken, other_seed = load_weights(atom(out="new"))[0], load_weights(atom(out="new", seed=1))[1]

    update, numbers = Trainer.update, []
    monkeypatch.setattr(Trainer, "update", lambda trainer, number: (numbers.append(number), update(trainer, number)))
    shutil.copy(OLD / "atom.unfinished.safetensors", ".")
    resumed, card = load_weights(atom(out="."))
    assert numbers == [3, 4, 5]
    torch.testing.assert_close(resumed, unbroken, atol=1e-4, rtol=1e-3)  # The file may be from another processor.
    assert card.family == other_seed.family == "6ea1a468d6e75308"


def test_an_old_finished_job_is_not_trained_again():
    shutil.copy(OLD / "weights.safetensors", "ours.safetensors")
    assert train("ours", out=".", precision="reduced").read_bytes() == (OLD / "weights.safetensors").read_bytes()


def test_a_newer_format_asks_for_an_upgrade(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(weights, "FORMAT_VERSION", 3)
        save_weights(Path("new.safetensors"), *load_weights(OLD / "weights.safetensors"))
    with pytest.raises(InputError, match="upgrade"):
        load_weights(Path("new.safetensors"))
