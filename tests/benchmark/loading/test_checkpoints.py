"""Checkpoints as training scripts write them."""

import argparse
import datetime
import os
import re
from collections import Counter, defaultdict, deque
from pathlib import Path

import numpy as np
import pytest
import torch
import torchvision
from torch.optim.swa_utils import AveragedModel

from oodarena import InputError
from oodarena.detectors.networks.build import build_network
from oodarena.loading.choice import DetectorChoice
from oodarena.loading.models import load_model
from tests.support import random_images

SHAPE = (3, 8, 8)


def network(seed=1, arch="wrn-10-1"):
    return build_network(arch, SHAPE, 7, seed).eval()


def under(prefix, module):
    return {prefix + name: tensor for name, tensor in module.state_dict().items()}


def opened(content, arch="wrn-10-1", protocol=2, zipped=True, shape=SHAPE, **options):
    torch.save(content, "weights.pt", pickle_protocol=protocol, _use_new_zipfile_serialization=zipped)
    return load_model(DetectorChoice(checkpoint=Path("weights.pt"), arch=arch, **options), shape)


def is_same(model, original, shape=SHAPE):
    images = random_images(2, shape=shape)
    with torch.no_grad():
        return torch.equal(model.network.eval()(images), original.eval()(images))


def flat_averages(module):
    return {f"ema_{name.replace('.', '_')}": tensor for name, tensor in module.state_dict().items()}


def optimiser_state(module):
    module(random_images(2, shape=SHAPE)).sum().backward()
    (optimiser := torch.optim.Adam(module.parameters())).step()
    return optimiser.state_dict()


FILES = {
    "only averaged weights": lambda net: {"epoch": 3, "state_dict_ema": net.state_dict()},
    "a key of its own": lambda net: {"student": {"best": net.state_dict()}, "opt": optimiser_state(network(2))},
    "a tuple": lambda net: (net.state_dict(), 3),
    "AveragedModel": lambda net: AveragedModel(net).state_dict(),
    "the same twice": lambda net: {"model": net.state_dict(), "best": under("module.", net)},
    "a loss beside it": lambda net: {"state_dict": under("model.", net) | {"loss.weight": torch.ones(7)}},
    "a metric beside it": lambda net: under("net._orig_mod.", net) | {"val_acc.tp": torch.ones(7)},
    "a loss inside it": lambda net: net.state_dict() | {"criterion.weight": torch.ones(7)},
    "MMEngine": lambda net: {"state_dict": net.state_dict() | flat_averages(network(2))},
    "TRADES": lambda net: net.state_dict() | under("sub_block1.", network(2).block1),
    "thop": lambda net: net.state_dict() | {"total_ops": torch.ones(1), "fc.total_params": torch.ones(1)},
    "another network too": lambda net: {"critic": network(2, "wrn-10-2").state_dict(), "actor": net.state_dict()},
}


@pytest.mark.parametrize("kind", FILES)
def test_the_weights_are_found(kind):
    assert is_same(opened(FILES[kind](network())), network())


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_plain_data_beside_the_weights_in_any_protocol(protocol, zipped):
    history = defaultdict(list, loss=[np.float32(0.5)], seen=deque([1]), kinds=Counter("ab"), curve=np.arange(3.0))
    more = {
        "args": argparse.Namespace(out=Path("x"), on={1}),
        "at": datetime.datetime(2020, 1, 1),
        "v": torch.__version__,
    }
    content = defaultdict(dict, model=dict(network().state_dict(keep_vars=True)), history=history, **more)
    assert is_same(opened(content, protocol=protocol, zipped=zipped), network())


class Trap:
    def __reduce__(self):
        return os.mkdir, ("sprung",)


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize("protocol", [2, 4])
def test_no_protocol_runs_code(protocol, zipped):
    with pytest.raises(InputError, match=r"mkdir.*would run code"):
        opened({"model": network().state_dict(), "log": defaultdict(list, x=[Trap()])}, "wrn-10-1", protocol, zipped)
    assert not Path("sprung").exists()


@pytest.mark.filterwarnings("ignore")
def test_torchscript_is_not_run_as_a_checkpoint():
    torch.jit.trace(network(), random_images(2, shape=SHAPE)).save("script.pt")
    with pytest.raises(InputError, match="load TorchScript through --model"):
        load_model(DetectorChoice(checkpoint=Path("script.pt"), arch="wrn-10-1"), SHAPE)


@pytest.mark.parametrize(
    ("pack", "keys"),
    [
        (
            lambda a, b: {"state_dict": a.state_dict(), "state_dict_ema": b.state_dict()},
            ["state_dict", "state_dict_ema"],
        ),
        (lambda a, b: {"model": under("module.", a), "swa": AveragedModel(b).state_dict()}, ["model", "swa"]),
        (lambda a, b: {"sd": under("net.", a) | under("ema.module.", b)}, ["sd/net", "sd/ema"]),
        (lambda a, b: a.state_dict() | under("teacher.", b), [".", "teacher"]),
    ],
)
def test_two_sets_of_weights_are_both_named(pack, keys):
    content = pack(network(1), network(2))
    with pytest.raises(InputError, match="--checkpoint-key") as error:
        opened(content)
    assert set(re.search("under (.*);", str(error.value))[1].split(" and ")) == set(keys)
    for seed, key in enumerate(keys, 1):
        assert is_same(opened(content, checkpoint_key=key.rpartition("/")[2]), network(seed))
    with pytest.raises(InputError, match="choose --checkpoint-key from"):
        opened(content, checkpoint_key="best")


def test_what_is_left_out_is_said_and_can_be_chosen():
    content = FILES["MMEngine"](network())
    assert "such as ema_conv1_weight" in opened(content).shown["weights"]
    assert is_same(opened(content, checkpoint_key="ema_"), network(2))


def test_tensors_that_change_the_output_are_never_dropped_unasked():
    with pytest.raises(InputError, match=r"unexpected: block1\.layer\.1"):
        opened(network(arch="wrn-16-1").state_dict())
    content = under("model.", network()) | {"normalize.mean": torch.ones(3)}
    with pytest.raises(InputError, match=r"normalize\.mean.*--checkpoint-key model"):
        opened(content)
    assert is_same(opened(content, checkpoint_key="model"), network())


def test_the_first_densenets_names():
    original, shape = torchvision.models.DenseNet(4, (1, 1), 8, num_classes=3), (3, 32, 32)
    old = {re.sub(r"(norm|conv)([12])\.", r"\1.\2.", name): value for name, value in original.state_dict().items()}
    assert "features.denseblock1.denselayer1.norm.1.weight" in old
    arch = lambda shape, outputs: torchvision.models.DenseNet(4, (1, 1), 8, num_classes=outputs)  # noqa: E731
    assert is_same(opened(old, arch, shape=shape), original, shape)


@pytest.mark.parametrize("aux_logits", [True, False])
def test_googlenet_transforms_its_input_as_with_torchvisions_weights(aux_logits):
    shape = (3, 32, 32)
    original = torchvision.models.GoogLeNet(5, aux_logits, transform_input=True, init_weights=False)
    assert is_same(opened(original.state_dict(), "googlenet", shape=shape), original, shape)
    assert not opened(original.state_dict(), "googlenet:transform_input=false", shape=shape).network.transform_input
