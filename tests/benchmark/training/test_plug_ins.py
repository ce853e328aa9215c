"""Methods and networks of the user's own."""

import sys
from dataclasses import replace
from functools import partial
from importlib.metadata import EntryPoint
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy, kl_div

from oodarena import InputError, evaluate, train
from oodarena.detectors.methods import load_method
from oodarena.detectors.methods.method import Method, uniform_loss
from oodarena.loading import references
from oodarena.loading.weights import load_weights, save_weights
from oodarena.store.formats import read_run
from oodarena.training import loop
from oodarena.training.trainer import Trainer
from tests.support import figure

MINE = """
from pathlib import Path
from torch import nn
from torch.nn.functional import cross_entropy
from oodarena.detectors.methods.method import Method, uniform_loss
from factors import FACTOR

Path("imported").touch()

def exposure(step, weight=1.0):
    z_x, z_o = step.forward(step.images, step.outliers)
    return cross_entropy(z_x, step.labels) + FACTOR * weight * uniform_loss(z_o)

def broken(step):
    return step.forward(step.images)[0].sum() / len(step.missing)

def unreduced(step):
    return cross_entropy(step.forward(step.images)[0], step.labels, reduction="none")

def needy(step, weight):
    pass

class Net(nn.Module):
    def __init__(self, shape, outputs, width=4):
        super().__init__()
        self.conv, self.fc = nn.Conv2d(shape[0], width, 7, 7), nn.Linear(16 * width, outputs)

    def forward(self, x):
        return self.fc(self.conv(x).relu().view(len(x), -1))

tempered = Method(exposure, join=lambda network, classes: nn.Sequential(network, nn.Linear(classes, classes)))
rejecting = Method(exposure, score="reject", reject_classes=2)
"""


@pytest.fixture
def trained(fashion, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    Path("mine.py").write_text(MINE)
    Path("factors.py").write_text("FACTOR = 1\n")
    data = {"id_train": tuple(part[:128] for part in fashion["train"]), "outliers": fashion["ood"]}
    yield partial(train, suite="fashion", out="out", epochs=1, id_only_epochs=1, quiet=True, **data)
    for name in ("mine", "factors"):
        sys.modules.pop(name, None)


@pytest.fixture
def clean_run(fashion):
    return partial(evaluate, id=fashion["id"], ood={"digits": fashion["ood"]}, attacks="none", force=True, quiet=True)


def same_weights(one, other):
    one, other = load_weights(one)[0], load_weights(other)[0]
    return one.keys() == other.keys() and all(torch.equal(one[name], other[name]) for name in one)


def exposure(step, weight=1.0):
    z_x, z_o = step.forward(step.images, step.outliers)
    return cross_entropy(z_x, step.labels) + weight * uniform_loss(z_o)


def test_oe_written_as_a_plug_in_of_any_form_gives_oes_weights_from_one_first_stage(trained, monkeypatch):
    point = EntryPoint("installed", "mine:exposure", "oodarena.methods")
    monkeypatch.setattr(references, "entry_points", lambda group: [point] * (group == point.group))
    forms = ["mine.py:exposure:weight=0.5", "mine:exposure:weight=1/2", "installed:weight=0.5"]
    forms += [partial(exposure, weight=0.5), Method(partial(exposure, weight=0.5))]
    paths = [trained(form, label=str(number)) for number, form in enumerate(forms)] + [trained(exposure, weight=0.5)]
    oe = trained("oe")
    assert all(same_weights(path, oe) for path in paths)
    assert paths[-1].name == "exposure-weight=0.5.safetensors"
    assert not same_weights(trained("mine.py:exposure"), oe)
    assert len(list(Path("out").glob("id-only-*"))) == 1


@pytest.mark.parametrize(("file", "old", "new"), [("mine.py", "+ FACTOR", "+ 3 * FACTOR"), ("factors.py", "1", "3")])
def test_edited_code_never_gets_the_old_weights(trained, file, old, new):
    tripled, before = trained("mine.py:exposure:weight=3"), trained("mine.py:exposure").read_bytes()
    assert trained("mine.py:exposure").read_bytes() == before
    Path(file).write_text(Path(file).read_text().replace(old, new))
    del sys.modules["factors"]
    with pytest.raises(InputError, match=r"other method code.*--overwrite"):
        trained("mine.py:exposure")
    assert same_weights(trained("mine.py:exposure", overwrite=True), tripled)


def test_seeds_share_a_family_and_settings_do_not(trained):
    jobs = [("mine.py:exposure", 0), ("mine.py:exposure:weight=1", 1), ("mine.py:exposure:weight=2", 0)]
    first, second, other = (load_weights(trained(method, seed=seed))[1].family for method, seed in jobs)
    assert first == second != other


@pytest.mark.parametrize(
    ("method", "options", "cause"),
    [
        ("mine.py:broken", {}, r'(?s)mine\.py", line \d+, in broken.*step\.missing.*AttributeError'),
        ("mine.py:unreduced", {}, "must return one number"),
        ("mine.py:needy", {}, "needs the setting weight"),
        ("mine.py:Net", {}, r"must be a function loss\(step"),
        ("mine.py:exposure:wieght=2", {}, "Did you mean weight"),
        ("mine.py:exposure:weight=much", {}, "must be a finite number"),
        ("mine.py:exposure", {"epoch": 2}, "Did you mean epochs"),
        ("oe:weight=2", {}, "unknown setting of oe"),
        ("aceet", {}, "Did you mean acet"),
        (Method(exposure, score="mine.py:exposure"), {}, "unknown score"),
    ],
)
def test_a_fault_in_a_plug_in_is_named(trained, method, options, cause):
    with pytest.raises(InputError, match=cause) as caught:
        trained(method, id_only_epochs=0, **options)
    assert "trainer.py" not in str(caught.value)


def test_a_new_loss_is_evaluated_without_its_code(trained, clean_run):
    path = trained("mine.py:rejecting")
    Path("mine.py").unlink()
    info = read_run(Path(clean_run(checkpoint=path).attrs["runs"][0])).info
    assert (info.detector, info.score) == ("rejecting", "reject")


@pytest.mark.parametrize(
    ("method", "options", "again"),
    [("oe", {"arch": "mine.py:Net:width=3"}, "arch"), ("mine.py:tempered", {}, "detector")],
)
def test_code_that_builds_the_network_runs_only_when_it_is_named_again(trained, clean_run, method, options, again):
    path, code = trained(method, **options), options.get("arch", method)
    Path("imported").unlink()
    with pytest.raises(InputError, match=f"--{again} {code}"):
        clean_run(checkpoint=path)
    assert not Path("imported").exists()
    assert np.isfinite(figure(clean_run(checkpoint=path, **{again: code}), attack="clean"))


@pytest.mark.parametrize("part", ["arch", "score", "method"])
def test_a_card_that_hides_its_need_for_code_runs_none(trained, clean_run, part):
    tensors, card = load_weights(trained("oe", id_only_epochs=0))
    change = {"recipe": card.recipe | {"arch": "mine.py:Net"}} if part == "arch" else {part: "mine.py:exposure"}
    save_weights(Path("edited.safetensors"), tensors, replace(card, **change))
    try:
        clean_run(checkpoint="edited.safetensors")
    except InputError as error:
        assert "mine.py" in str(error)
    assert not Path("imported").exists()


class Counting(torch.optim.SGD):
    """Keeps a Python number, as many optimizers outside torch do."""

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            for weight in group["params"]:
                count = self.state[weight]["count"] = self.state[weight].get("count", 0) + 1
                weight -= group["lr"] / count * weight.grad


def distil(step, weight=1.0):
    (z,) = step.forward(step.images)
    taught = step.stages["teacher"](step.images).softmax(1)
    return cross_entropy(z, step.labels) + weight * kl_div(z.log_softmax(1), taught, reduction="batchmean")


def head_alone(network, rate):
    return Counting([{"params": network.fc.parameters()}, {"params": network.layers.parameters(), "lr": 0}], rate)


Counting([torch.zeros(1)])  # torch wraps `step` on first use.
STUDENT = Method(distil, uses_outliers=False, stages={"teacher": load_method("oe")}, optimizer=head_alone)


def test_a_stage_is_shared_and_a_methods_own_optimizer_resumes(trained, monkeypatch):
    trained = partial(trained, STUDENT, epochs=2, id_only_epochs=0, **{"teacher.id_only_epochs": 0})
    unbroken, update, calls = trained(label="a"), Trainer.update, []

    def failing(trainer, number):
        calls.append(number)
        if calls == [0, 1, 2, 3]:
            raise KeyboardInterrupt
        update(trainer, number)

    monkeypatch.setattr(Trainer, "update", failing)
    monkeypatch.setattr(loop, "SECONDS_BETWEEN_SAVES", 0)
    monkeypatch.setattr(loop, "SAVING_SHARE_OF_TIME", 1e9)
    with pytest.raises(KeyboardInterrupt):
        trained(label="b")
    assert same_weights(trained(label="b"), unbroken)
    assert calls == [0, 1, 2, 3, 3]

    tensors, card = load_weights(unbroken)
    still = load_weights(trained(label="c", learning_rate=0))[0]
    assert torch.equal(tensors["layers.0.conv.weight"], still["layers.0.conv.weight"])
    assert not torch.equal(tensors["fc.weight"], still["fc.weight"])
    assert (card.stages["teacher"].updates, card.needs) == (4, {})
    assert len(list(Path("out").glob("teacher-*"))) == 1


def test_a_stage_stays_frozen_inside_the_detector(trained):
    class Sum(nn.Module):
        def __init__(self, network, teacher):
            super().__init__()
            self.network, self.teacher = network, teacher

        def forward(self, images):
            return self.network(images) + self.teacher(images)

    method = Method(exposure, stages={"teacher": load_method("plain")}, join=Sum)
    whole = load_weights(trained(method, **{"teacher.id_only_epochs": 0}))[0]
    teacher = load_weights(next(Path("out").glob("teacher-*")))[0]
    assert all(torch.equal(tensor, whole[f"teacher.network.{name}"]) for name, tensor in teacher.items())
