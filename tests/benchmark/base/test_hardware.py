"""Devices that are not here, by stand-ins with their limits, and torch's switches for precision."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from oodarena.attacks.registry import ATTACKS
from oodarena.base import hardware
from oodarena.base.hardware import choose_device, fitting_batch_size, full_float32
from oodarena.run import referee
from tests.support import TWO_WORKERS, measured, network, worst_scores


def switches():
    backends = torch.backends
    new = (backends.cuda.matmul, backends.cudnn.conv, backends.mkldnn.matmul)
    return [each.fp32_precision for each in new], backends.cudnn.deterministic, backends.cudnn.benchmark


@pytest.mark.parametrize(
    "users_setting",
    [
        lambda: None,
        lambda: torch.set_float32_matmul_precision("medium"),
        lambda: setattr(torch.backends.cuda.matmul, "allow_tf32", True),
        lambda: setattr(torch.backends.cudnn.conv, "fp32_precision", "tf32"),
    ],
)
def test_the_old_and_new_switches_agree_and_are_put_back(users_setting):
    with full_float32():
        users_setting()
        before = switches()
        with full_float32():
            assert switches() == (["ieee"] * 3, True, False)
            assert not (torch.backends.cuda.matmul.allow_tf32 or torch.backends.cudnn.allow_tf32)
        assert switches() == before


def test_reported_scores_are_float32_whatever_the_users_code_sets(fashion):
    def lowering():
        torch.set_float32_matmul_precision("medium")
        torch.backends.mkldnn.conv.fp32_precision = "bf16"
        return network("acet")

    before, exact = switches(), measured(fashion, "acet", attacks="none")
    with torch.autocast("cpu", torch.bfloat16):
        lowered = measured(fashion, model=lowering, attacks="none")
    assert np.abs(worst_scores(lowered) - worst_scores(exact)).max() < 1e-4
    assert switches() == before


def test_apples_gpu_gets_a_batch_size_without_reporting_free_memory(monkeypatch):
    monkeypatch.setattr(torch.accelerator, "get_memory_info", None)
    monkeypatch.setattr(torch.mps, "recommended_max_memory", lambda: 1 << 33)
    assert fitting_batch_size(1 << 24, torch.device("mps")) == 128


@pytest.mark.parametrize(
    ("name", "wanted"), [(None, "cuda:3"), ("cuda", "cuda:3"), ("cuda:1", "cuda:1"), ("cpu", "cpu")]
)
def test_each_worker_lands_on_its_own_gpu(monkeypatch, name, wanted):
    class Placed:
        def __init__(self, size, device):
            self.device = torch.device(device)

    monkeypatch.setenv("LOCAL_RANK", "3")
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda check_available: torch.device("cuda"))
    monkeypatch.setattr(torch.accelerator, "device_count", lambda: 4)
    monkeypatch.setattr(torch.accelerator, "set_device_index", lambda index: None)
    monkeypatch.setattr(torch, "zeros", Placed)
    assert str(choose_device(name)) == wanted


@pytest.mark.parametrize("native", [False, True])
def test_bfloat16_only_where_native_and_only_for_gradients(monkeypatch, native):
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: native or including_emulation)
    monkeypatch.setattr(referee, "has_native_bfloat16", hardware.has_native_bfloat16.__wrapped__)
    reduced = {name: referee.searches_in_bfloat16(each, "auto", torch.device("cuda")) for name, each in ATTACKS.items()}
    assert reduced == dict.fromkeys(ATTACKS, native) | {"square": False}


def test_evaluate_can_be_called_twice_under_torchrun(files):
    Path("twice.py").write_text(
        "import oodarena\nfor name in 'oe', 'acet':\n"
        "    oodarena.evaluate(name, id='id.npz', ood='ood.npy', eps=0.1, n=4, attacks='pgd', batch_size=2)\n"
    )
    subprocess.run([sys.executable, *TWO_WORKERS, "twice.py"], check=True)
    assert len(list(Path("runs").rglob("run.json"))) == 2
