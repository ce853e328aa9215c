"""The user's own scores, networks and detectors."""

import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from pytorch_ood import detector as library
from torch import nn
from torch.nn import functional as F

import oodarena
from oodarena import InputError
from tests.benchmark.loading.twins import TEST, TRAIN, Net, loaded, nearest, scores
from tests.support import measured, network, pixels, worst_scores

MINE = """
import torch
from torch import nn
from limits import FLOOR

def closest(model, k=1):
    bank = nn.functional.normalize(model.training.features)
    return lambda seen: torch.cdist(nn.functional.normalize(seen.features), bank).kthvalue(k).values

def margin(model):
    return lambda seen: FLOOR - seen.logits.topk(2).values.diff().abs()

def broken(model):
    return lambda seen: seen.logits.view(7, 11)

def net(shape, outputs, width=2):
    body = nn.Conv2d(shape[0], width, 3), nn.AdaptiveMaxPool2d(1), nn.Flatten()
    return nn.Sequential(*body, nn.Linear(width, outputs))

def dark(images, power=1):
    return FLOOR - (images**power).mean((1, 2, 3))

def made(power=1):
    return lambda images: dark(images, power)
"""


@pytest.fixture(autouse=True)
def mine(tmp_path, monkeypatch):
    Path("mine.py").write_text(MINE)
    Path("limits.py").write_text("FLOOR = 0")
    Path("mine-1.dist-info").mkdir()
    Path("mine-1.dist-info/METADATA").write_text("Name: mine\nVersion: 1\n")
    entries = "[oodarena.scores]\nclosest = mine:closest\n[oodarena.networks]\nmine = mine:net\n"
    Path("mine-1.dist-info/entry_points.txt").write_text(entries)
    monkeypatch.syspath_prepend(tmp_path)
    for name in ("mine", "limits"):
        sys.modules.pop(name, None)
    yield __import__("mine")
    for name in ("mine", "limits"):
        sys.modules.pop(name, None)


def test_a_score_by_file_module_entry_point_and_object(mine):
    for given in ("mine.py:closest", "mine:closest", "closest", mine.closest):
        assert scores(Net(), given) == pytest.approx(nearest(Net().body), abs=2e-4)
    assert scores(Net(), "mine.py:closest:k=3") == pytest.approx(scores(Net(), "knn:k=3"), abs=2e-4)
    assert "training images" in loaded(Net(), "closest").identity
    assert "training images" not in loaded(Net(), "mine.py:margin").identity


def test_mistakes_in_a_score_are_named():
    for given, wanted in {
        "mine.py:broken": r"(?s)mine\.py.*view\(7, 11\)",
        "mine.py:closest:kk=3": "choose from k",
        "closet": "Did you mean closest",
        "knn:k=many": "finite number",
        "knn:10": "settings go like",
    }.items():
        with pytest.raises(InputError, match=wanted):
            loaded(Net(), given)


def test_a_score_named_like_ours_is_not_read_in_our_units():
    def msp(model):
        return lambda seen: -seen.logits.softmax(1).amax(1)

    assert loaded(Net(), msp).score == "own-msp"


@pytest.mark.parametrize("width", [2, 8])
def test_a_network_by_file_entry_point_and_object(mine, width):
    original = mine.net((3, 6, 6), 4, width)
    torch.save(original.state_dict(), "net.pt")
    for arch in (f"mine.py:net:width={width}", f"mine:width={width}", lambda *given: mine.net(*given, width)):
        found = scores(score="max-logit", arch=arch, checkpoint=Path("net.pt"))
        assert found == pytest.approx(-original(TEST).detach().amax(1))


@pytest.mark.parametrize("function", ["dark", "made"])
def test_a_detector_takes_settings(function):
    assert scores(detector=f"mine.py:{function}:power=2") == pytest.approx(-(TEST**2).mean((1, 2, 3)))
    with pytest.raises(InputError, match="choose from power"):
        loaded(detector=f"mine.py:{function}:powder=2")


def test_settings_and_imported_modules_are_part_of_the_identity(mine):
    torch.save(mine.net((3, 6, 6), 4).state_dict(), "net.pt")

    def identities():
        found = [loaded(detector=given) for given in ("mine.py:dark", "mine.py:dark:power=2", mine.dark, mine.made())]
        found += [loaded(Net(), given) for given in ("mine.py:margin", "closest", "closest:k=2", mine.margin)]
        return [str(each.identity) for each in (*found, loaded(arch="mine.py:net", checkpoint=Path("net.pt")))]

    before = identities()
    assert before == identities()
    assert len(set(before)) == len(before)
    Path("limits.py").write_text("FLOOR = 1")
    mine.FLOOR = 1
    assert not set(before) & set(identities())


def test_state_that_a_detector_keeps_is_not_its_identity():
    calls = []

    def counting(images):
        calls.append(len(images))
        return images.mean((1, 2, 3))

    assert loaded(detector=counting).identity == loaded(detector=counting).identity


def test_runs_with_plug_ins_verify_and_a_strangers_code_does_not_run(bench, files, mine, monkeypatch):
    torch.save(mine.net((1, 28, 28), 10, 8).state_dict(), "net.pt")
    line = "--arch mine.py:net:width=8 --checkpoint net.pt --score mine.py:closest:k=2 --id-train train.npz"
    bench(f"run {files} {line} -n 4 --attacks none --force --out run")
    assert oodarena.verify("run")["passed"].all()
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path("elsewhere").absolute()))
    with pytest.raises(InputError, match=r"would execute .*mine\.py:net.*--arch"):
        oodarena.verify("run", score="mine.py:closest:k=2")
    with pytest.raises(InputError, match=r"would execute .*mine\.py:closest.*--score"):
        oodarena.verify("run", arch="mine.py:net:width=8")


class Functional(nn.Module):
    def forward(self, values):
        return F.dropout(values, 0.3, self.training)


@pytest.mark.parametrize("dropout", [nn.Dropout(0.3), Functional()])
def test_dropout_stays_on_in_a_function_and_batch_norm_does_not(dropout):
    model = nn.Sequential(Net().body, nn.BatchNorm1d(24), dropout, Net().fc).train()
    detector = loaded(detector=lambda images: torch.stack([model(images) for _ in range(4)]).var(0).mean(1))
    assert (detector.forward(TEST).score > 1e-4).all()
    assert "left on" in detector.taken["dropout"]
    assert model[1].num_batches_tracked == 0


def test_a_constant_score_stops_the_run(fashion):
    with pytest.raises(InputError, match="every image the same score"):
        measured(fashion, lambda images: 0 * images.mean((1, 2, 3)) + 3, force=True)


def test_a_pytorch_ood_detector_is_moved_by_its_own_method_and_put_back():
    moves = []

    class Moved(library.EnergyBased):
        def to(self, device):
            moves.append(str(device))
            return super().to(device)

    oodarena.evaluate(Moved(Net()), id=TRAIN, ood=TEST, attacks="none", force=True, quiet=True)
    assert moves == ["cpu", "cpu"]


@pytest.mark.parametrize("name", ["OpenMax", "Gram", "NACUE"])
def test_pytorch_oods_unusual_detectors_run_or_are_refused_by_name(fashion, name):
    model = network("oe")
    first = nn.Sequential(nn.PixelUnshuffle(2), model.layers[:2])
    head = nn.Sequential(nn.Flatten(), nn.Linear(512, 10))
    head[1].weight.data = model.fc.weight.view(10, 4, 4, 32).permute(0, 3, 1, 2).flatten(1).detach()
    head[1].bias = model.fc.bias
    peer = {
        "OpenMax": lambda: library.OpenMax(model, tailsize=5),
        "Gram": lambda: library.Gram(head, [first, model.layers[2:]], 10, [1, 2]),
        "NACUE": lambda: library.NACUE(model, [model.layers[3]]),
    }[name]()
    train = torch.utils.data.TensorDataset(pixels(fashion["train"][0]), torch.tensor(fashion["train"][1]).long())
    peer.fit(torch.utils.data.DataLoader(train, 128))
    if name == "OpenMax":
        with pytest.raises(InputError, match=r"OpenMax.*one image at a time"):
            measured(fashion, peer)
        return
    run = measured(fashion, peer, n=4, force=True, budget=20)
    assert np.sort(run.id_scores) == pytest.approx(np.sort(peer(pixels(fashion["id"][0])).detach()), rel=0.02, abs=2e-3)
    assert worst_scores(run).mean() < run.pooled("mixed").column("clean")["score"].mean()
