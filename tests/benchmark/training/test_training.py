from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch

from oodarena import InputError, evaluate, results, train
from oodarena.api.train import expected_seconds
from oodarena.base.workers import Workers
from oodarena.data.suites import SUITES
from oodarena.detectors.methods import METHODS, load_method, step
from oodarena.detectors.networks.build import build_network
from oodarena.loading.choice import DetectorChoice
from oodarena.loading.weights import load_weights
from oodarena.training import job, loop
from oodarena.training.batches import TrainingData
from oodarena.training.plan import plan_for
from oodarena.training.recipe import SMALL
from oodarena.training.trainer import Trainer
from oodarena.training.wrapping import wrapped_classifier
from tests.support import figure, random_images

BRIEF = {"epochs": 2, "id_only_epochs": 1, "id_attack_steps": 2, "outlier_attack_steps": 2, "quiet": True}

SHARING_A_RECIPE = [name for name in METHODS if not load_method(name).presets]


class MetaGenerator(torch.Generator):
    device = torch.device("meta")


def nullcontext_of_anything(*_, **__):
    return nullcontext()


@pytest.fixture
def trained(fashion):
    def run(method="ours", **options):
        return train(method, "fashion", **{"id_train": fashion["train"], "outliers": fashion["ood"]} | BRIEF | options)

    return run


def test_the_command_learns_and_its_weights_need_no_other_option(bench, files):
    path = bench("train --detector oe --suite fashion --id-train train.npz --outliers smooth-noise --epochs 2").stdout
    table = evaluate(checkpoint=path.strip(), attacks="none", quiet=True)
    assert figure(table, "acc", "clean", "id") > 65
    assert figure(table, "auc", "clean", "noise") > 90
    assert [entry["epoch"] for entry in load_weights(path.strip())[1].log] == [1, 2]


@pytest.mark.parametrize("method", SHARING_A_RECIPE)
def test_real_updates_of_the_paper_preset(method):
    images = random_images(8, shape=(3, 32, 32))
    data = {"id_train": (images[:4], np.arange(4)), "outliers": images[4:]}
    tensors, card = load_weights(train(method, "cifar10", "paper", epochs=1, warm_up=0.5, batch_size=2, **data))
    assert (card.updates, card.recipe["arch"], card.recipe["outlier_attack_steps"]) == (2, "wrn-40-4", 20)
    assert len(tensors["fc.weight"]) == 10 + {"ssl": 5, "atom": 1, "ours": 4}.get(method, 0)
    assert tensors["fc.bias"].isfinite().all()


@pytest.mark.parametrize("method", [name for name in METHODS if name not in SHARING_A_RECIPE])
def test_real_updates_of_a_methods_own_paper_preset(method):
    images = random_images(4, shape=(3, 8, 8))
    data = {"id_train": (images[:2], np.arange(2)), "outliers": images[2:], "size": 8}
    tensors, card = load_weights(train(method, "cifar10", "paper", epochs=0.2, quiet=True, **data))
    assert card.updates == 1
    assert all(tensor.isfinite().all() for tensor in tensors.values())


@pytest.mark.parametrize(("method", "optimizer"), [("atom", "sgd"), ("ours", "muon"), ("oe", "adam")])
def test_resuming_gives_the_weights_of_an_unbroken_run(trained, monkeypatch, method, optimizer):
    trained = partial(trained, optimizer=optimizer)
    unbroken, update, numbers = load_weights(trained(method, out="a")), Trainer.update, []

    def failing(trainer, number):
        numbers.append(number)
        if len(numbers) == 24:
            raise KeyboardInterrupt
        update(trainer, number)

    monkeypatch.setattr(Trainer, "update", failing)
    monkeypatch.setattr(loop, "SECONDS_BETWEEN_SAVES", 0)
    monkeypatch.setattr(loop, "SAVING_SHARE_OF_TIME", 1e9)
    with pytest.raises(KeyboardInterrupt):
        trained(method, out="b")
    resumed = load_weights(trained(method, out="b"))
    assert len(numbers) == 10 + 20 + 1
    assert all(torch.equal(tensor, resumed[0][name]) for name, tensor in unbroken[0].items())
    assert resumed[1].log == unbroken[1].log


def test_a_loss_that_is_not_finite_keeps_the_last_good_checkpoint(trained, monkeypatch, tmp_path):
    update = Trainer.update

    def poisoned(trainer, number):
        if number == 12:
            trainer.network.fc.bias.data.fill_(torch.nan)
        update(trainer, number)

    monkeypatch.setattr(Trainer, "update", poisoned)
    with pytest.raises(InputError, match="not finite at update 13"):
        trained("plain", id_only_epochs=0, out="out")
    (path,) = (tmp_path / "out").glob("*.safetensors")
    tensors, card = load_weights(path)
    assert not card.finished
    assert all(tensor.isfinite().all() for tensor in tensors.values())


def test_the_attack_grows_over_the_ramp_and_then_stays_whole(trained, monkeypatch):
    pgd, attacks = step.pgd, []

    def watched(objective, threat, images, targets, start, steps, size):
        attacks.append((threat.eps, size))
        return pgd(objective, threat, images, targets, start, steps, size)

    monkeypatch.setattr(step, "pgd", watched)
    trained("acet", ramp=0.5)
    radii = np.array([0.02, 0.04, 0.06, 0.08] + [0.1] * 16)
    assert np.array(attacks) == pytest.approx(np.stack([radii, radii / 8], 1))
    with pytest.raises(InputError, match=r"ramp 0\.5, not 0"):
        trained("acet")


@pytest.mark.parametrize(("ratio", "outliers"), [(2, 14), (0.5, 4), (0.01, 2)])
@pytest.mark.parametrize("name", [name for name in SHARING_A_RECIPE if name != "plain"])
def test_an_update_draws_its_share_of_outliers_and_never_waits_for_the_device(monkeypatch, name, ratio, outliers):
    """Reading any value of a tensor on the meta device is an error. That device has no generator and no autocast."""
    monkeypatch.setattr(Trainer, "_generator", lambda *_: MetaGenerator())
    monkeypatch.setattr("oodarena.training.trainer.seeded", nullcontext_of_anything)
    monkeypatch.setattr(torch, "autocast", nullcontext_of_anything)
    images, method = torch.empty(7, 3, 8, 8, dtype=torch.uint8, device="meta"), load_method(name)
    steps = {"id_attack_steps": 1, "outlier_attack_steps": 1}
    recipe = replace(SMALL, outlier_ratio=ratio, warm_up=0, mining_period=2, precision="float32", **steps)
    network = build_network("tiny", (3, 8, 8), 3 + method.reject_classes)
    trainer = Trainer(network, method, recipe, TrainingData(images, images[:, 0, 0, 0].long(), images), 3, Workers())
    trainer.update(1)  # Update 0 would mine, which shares its result through the host.
    assert len(trainer.step(0).outliers) == outliers
    assert all(state["momentum_buffer"].is_meta for state in trainer.optimizer.state.values())


@pytest.mark.parametrize(
    ("option", "cause"),
    [("--optimizer lion", "sgd, muon"), ("--epochs 2 --ramp 3", "above --epochs 2"), ("--outlier-ratio 0", "above 0")],
)
def test_a_bad_setting_is_named(refused, option, cause):
    assert cause in refused(f"train --detector oe {option}")


@pytest.mark.parametrize(
    "path", sorted(results.WEIGHTS.glob("*/*.safetensors")), ids=lambda path: f"{path.parent.name}/{path.stem}"
)
def test_the_shipped_weights_were_trained_with_the_preset(path):
    def check(card, plan):
        assert card.settings == plan.settings
        assert {name: plan.recipe.for_card()[name] for name in card.recipe} == card.recipe
        for name, stage in plan.stages.items():
            check(card.stages[name], stage)

    _, card = load_weights(path)
    options = {"precision": card.recipe["precision"]} if "precision" in card.recipe else {}
    plan = plan_for(path.stem, "small", SUITES[path.parent.name], options, wraps="classifier" in card.data)
    if "classifier" in card.data:
        choice = DetectorChoice(checkpoint=path.with_stem({"prood": "oe", "atd": "in-out"}[path.stem]))
        plan = plan.around(wrapped_classifier(choice, tuple(card.shape)))
        assert card.data["classifier"] == plan.wrapped.fingerprint
    check(card, plan)
    assert card.finished
    assert path.stat().st_size <= 1e6


def test_auto_precision_is_float32_on_a_processor(trained):
    auto, full, reduced = (
        load_weights(trained("plain", id_only_epochs=0, precision=name, label=name))[0]["fc.weight"]
        for name in ("auto", "float32", "reduced")
    )
    assert torch.equal(auto, full)
    assert not torch.equal(auto, reduced)


def test_the_expected_time_counts_each_update_once_and_writes_nothing(fashion, monkeypatch):
    monkeypatch.setattr(job, "seconds_for_each_update", lambda trainer: loop.seconds_for_each_update(trainer) > 0)
    expected = partial(expected_seconds, set(), id_train=fashion["train"], outliers=fashion["ood"], **BRIEF)
    assert [expected("oe"), expected("acet"), expected("oe")] == [5 + 10, 10, 0]  # 640 images, 128 at a time.
    assert not list(Path().rglob("*.safetensors"))
    train("plain", id_train=fashion["train"], outliers=fashion["ood"], **BRIEF)
    expected = partial(expected_seconds, id_train=fashion["train"], outliers=fashion["ood"], **BRIEF)
    assert [expected(set(), "plain"), expected(set(), "oe")] == [0, 10]


def test_an_empty_list_of_milestones_gives_a_cosine(bench, files):
    line = "train --detector plain --preset paper --arch tiny --id-train train.npz --epochs 0.2 --milestones ''"
    assert load_weights(bench(line).stdout.strip())[1].recipe["milestones"] == []


def test_another_recipe_never_overwrites_weights_unasked(trained):
    before = (path := trained("plain")).read_bytes()
    with pytest.raises(InputError, match=r"learning_rate 0\.02, not 0\.03"):
        trained("plain", learning_rate=0.03)
    assert path.read_bytes() == before
    assert trained("plain", learning_rate=0.03, overwrite=True).read_bytes() != before
