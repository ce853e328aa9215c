"""Models and checkpoints as researchers have them."""

import argparse
import os
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
import torchvision
from pytorch_ood.detector import EnergyBased
from pytorch_ood.model import WideResNet
from torch import nn

from oodarena import InputError
from oodarena.detectors.networks.build import build_network
from oodarena.loading.checkpoints import network_from, read_checkpoint
from tests.support import figure, measured, network, random_images, shipped, worst_scores


def saved(content):
    torch.save(content, "weights.pt")
    return Path("weights.pt")


def prefixed(prefix, state):
    return {prefix + name: tensor for name, tensor in state.items()}


CONTAINERS = {
    "bare": lambda state: state,
    "parallel": lambda state: prefixed("module.", state),
    "compiled": lambda state: prefixed("_orig_mod.", state),
    "atom": lambda state: {"epoch": 100, "state_dict": state},
    "lightning": lambda state: {"state_dict": prefixed("model.", state), "best": np.float64(0.9)},
    "options": lambda state: {"model": state, "args": argparse.Namespace(rate=0.1, out=Path("x"))},
}


@pytest.mark.parametrize("container", CONTAINERS)
def test_checkpoint_containers(container):
    original = network("ours")
    path = saved(CONTAINERS[container](original.state_dict()))
    loaded, images = network_from("tiny", (1, 28, 28), read_checkpoint(path)[0], path), random_images(2, 0, (1, 28, 28))
    assert torch.equal(loaded.eval()(images), original(images))


def test_weights_saved_on_a_gpu():
    with zipfile.ZipFile(saved({"w": torch.ones(2)})) as cpu, zipfile.ZipFile("gpu.pt", "w") as gpu:
        for name in cpu.namelist():
            gpu.writestr(name, cpu.read(name).replace(b"\x03\x00\x00\x00cpu", b"\x06\x00\x00\x00cuda:0"))
        assert b"cuda:0" in gpu.read(cpu.namelist()[0])
    assert read_checkpoint(Path("gpu.pt"))[0]["w"].tolist() == [1, 1]


def test_a_missing_tensor_is_named(refused):
    state = network("plain").state_dict()
    del state["layers.2.bn.bias"]
    assert "missing: layers.2.bn.bias" in refused("run --arch tiny --checkpoint", saved(state))


class Trap:
    def __reduce__(self):
        return os.mkdir, ("sprung",)


def test_a_checkpoint_never_runs_code(refused):
    message = refused("run --arch tiny --checkpoint", saved({"state_dict": {}, "extra": Trap()}))
    assert "torch.save(model.state_dict()" in message
    assert not Path("sprung").exists()


@pytest.mark.parametrize("name", ["weights.pt", "weights.safetensors"])
def test_a_checkpoint_that_is_cut_short(refused, name):
    whole = saved(network("plain").state_dict()) if name.endswith("pt") else shipped("plain")
    Path(name).write_bytes(whole.read_bytes()[:5000])
    assert name in refused("run --arch tiny --checkpoint", name)


@pytest.mark.parametrize(
    ("arch", "peer", "side"),
    [
        ("wrn-16-2", lambda: WideResNet(14, depth=16, widen_factor=2), 32),
        ("resnet18", lambda: torchvision.models.resnet18(num_classes=7), 224),
    ],
)
def test_other_peoples_networks_load_and_agree(arch, peer, side):
    original, images = peer().eval(), random_images(2, 0, (3, side, side))
    loaded = network_from(arch, images.shape[1:], original.state_dict(), Path()).eval()
    assert loaded(images).detach() == pytest.approx(original(images).detach(), abs=1e-5)


@pytest.mark.parametrize(
    ("arch", "parameters"),
    [("resnet-18", 11_173_962), ("resnet-34", 21_282_122), ("resnet-50", 23_520_842), ("densenet-100", 769_162)],
)
def test_networks_have_their_known_sizes(arch, parameters):
    assert sum(part.numel() for part in build_network(arch, (3, 32, 32), 10).parameters()) == parameters


@pytest.mark.parametrize("as_plug_in", [False, True])
def test_a_model_in_training_mode_is_evaluated_and_left_as_it_was(fashion, as_plug_in):
    expected, model = measured(fashion, "plain", score="max-logit", attacks="pgd"), network("plain").train()
    before = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    named = {"detector": lambda x: -model(x).amax(1)} if as_plug_in else {"model": model, "score": "max-logit"}
    assert measured(fashion, attacks="pgd", **named).id_scores == pytest.approx(expected.id_scores, abs=1e-4)
    assert all(module.training for module in model.modules())
    assert all(part.requires_grad and part.grad is None for part in model.parameters())
    assert all(torch.equal(tensor, before[name]) for name, tensor in model.state_dict().items())


def test_a_model_that_ends_in_a_softmax(fashion):
    expected = measured(fashion, "plain", attacks="none").id_scores
    logs = nn.Sequential(network("plain"), nn.LogSoftmax(1))
    assert measured(fashion, model=logs, attacks="none").id_scores == pytest.approx(expected, abs=1e-4)
    with pytest.raises(InputError, match="ends in a log-softmax"):
        measured(fashion, model=logs, score="energy")
    with pytest.raises(InputError, match="ends in a softmax"):
        measured(fashion, model=nn.Sequential(network("plain"), nn.Softmax(1)))


def test_a_pytorch_ood_detector_is_attacked_as_hard_as_our_own_score(fashion):
    wrapped, own = measured(fashion, EnergyBased(network("acet"))), measured(fashion, "acet", score="energy")
    assert worst_scores(wrapped).mean() == pytest.approx(worst_scores(own).mean(), abs=1e-2)


def test_the_fingerprint_of_weights_does_not_depend_on_the_images(fashion):
    few = (fashion["id"][0][:50], fashion["id"][1][:50])
    first, second = (measured(fashion, "plain", id=images, attacks="none") for images in (fashion["id"], few))
    assert first.info.fingerprints["weights"] == second.info.fingerprints["weights"]


PLUG_IN = """
import argparse
argparse.ArgumentParser().parse_args()
print("research code prints")
def corner(images):
    return -images.mean((1, 2, 3))
def faulty(images):
    return images.view(7, 11)
"""


def test_a_plug_in_from_a_file_a_module_and_an_entry_point(bench, files, monkeypatch, tmp_path):
    Path("my_plug_in.py").write_text(PLUG_IN)
    Path("mine-1.dist-info").mkdir()
    Path("mine-1.dist-info/METADATA").write_text("Name: mine\nVersion: 1\n")
    Path("mine-1.dist-info/entry_points.txt").write_text("[oodarena.detectors]\ndark = my_plug_in:corner\n")
    monkeypatch.syspath_prepend(tmp_path)
    found = {
        figure(bench(f"run {files} -n 8 --format csv --detector {name}").stdout)
        for name in ("my_plug_in.py:corner", "my_plug_in:corner", "dark")
    }
    assert len(found) == 1
    assert "my_plug_in:corner" in bench("list").stdout


def test_an_error_in_the_users_code_shows_the_users_frames(refused, files):
    Path("mine.py").write_text(PLUG_IN)
    message = refused(f"run {files} --detector mine.py:faulty")
    assert "images.view(7, 11)" in message
    assert "oodarena" not in message
    assert "choose from corner, faulty" in refused(f"run {files} --detector mine.py:typo")
