"""`bench check` as a gate and as the regression of published numbers, and `bench verify`."""

import json
import shutil
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import torch

from oodarena import results
from oodarena.attacks import paper
from oodarena.base.files import file_digest
from oodarena.loading.weights import load_weights, save_weights
from tests.support import ROOT, network, normal_run


def failed_cells(result):
    return {line.split()[1] for line in result.stdout.splitlines() if line.startswith("FAIL ")}


def test_the_gate(bench):
    normal_run("old", 1, folder="old")
    normal_run("new", 0.7, folder="worse")
    normal_run("new", 1.3, folder="better")
    normal_run("new", 1.3, folder="fewer", n=100)
    normal_run("new", 1.3, folder="softer", eps=4 / 255)
    bench("check better --against old --floor auc=70 --floor far/clean/tpr95=80")
    assert failed_cells(bench("check fewer --against old", status=1)) == {"far/images"}
    assert failed_cells(bench("check softer --against old", status=1)) == {"protocol"}
    floors = "--floor auc=99 --floor mmsp=0.01 --floor apgd/auc=1"
    assert failed_cells(bench(f"check better {floors}", status=1)) == {
        "mixed/worst/auc",
        "mixed/worst/mmsp",
        "mixed/apgd/auc",
    }
    failed = failed_cells(bench("check worse --against old --junit out.xml", status=1))
    assert "mixed/worst/auc" in failed
    assert {case.get("name") for case in ElementTree.parse("out.xml").iterfind(".//testcase[failure]")} == failed


@pytest.fixture
def checkout(monkeypatch, tmp_path):
    """A copy of the published results, to tamper with."""
    shutil.copytree(results.ROOT, "copy/results")
    for name in ("README.md", "setup.cfg"):
        shutil.copy(ROOT / name, "copy")
    for name, folder in {"ROOT": "", "RUNS": "runs", "WEIGHTS": "weights"}.items():
        monkeypatch.setattr(results, name, tmp_path / "copy/results" / folder)
    return "check --suite fashion --detector oe -n 8"


def test_the_published_numbers_hold(bench, checkout):
    assert "checks passed" in bench(checkout).stdout


def test_changed_weights_fail(bench, checkout):
    tensors, card = load_weights(path := results.WEIGHTS / "fashion/oe.safetensors")
    save_weights(path, tensors | {"fc.weight": tensors["fc.weight"] * 0.5}, card)
    assert {"fashion/oe/weights", "fashion/oe/mixed/worst/mmsp"} <= failed_cells(bench(checkout, status=1))


def test_an_attack_cut_to_a_tenth_of_its_steps_fails(bench, checkout, monkeypatch):
    monkeypatch.setattr(paper, "PGD_STEPS", 2)
    monkeypatch.setattr(paper, "APGD_STEPS", 10)
    expected = {"fashion/oe/mixed/pgd/auc", "fashion/oe/mixed/apgd/gradients"}
    assert expected <= failed_cells(bench(checkout, status=1))


def test_a_missing_run_or_an_edited_readme_fails(bench, checkout):
    readme = Path("copy/README.md")
    readme.write_text(readme.read_text("utf-8").replace("trusted |", "perfect |", 1), "utf-8")
    shutil.rmtree(results.RUNS / "fashion/oe")
    assert {"fashion/oe", "README/fashion/plain/Trust"} <= failed_cells(bench(checkout, status=1))


@pytest.fixture
def own_run(bench, files):
    torch.save(network("acet").state_dict(), "mine.pt")
    bench(f"run {files} --checkpoint mine.pt --arch tiny -n 8 --attacks pgd --out run")
    bench("verify run")


def forge(name, change):
    """Change a file and its checksum, as a cheat would."""
    if name.endswith("npz"):
        np.savez(f"run/{name}", **change(dict(np.load(f"run/{name}"))))
    else:
        np.save(f"run/{name}", change(np.load(f"run/{name}")))
    info = json.loads(Path("run/run.json").read_text())
    info["files"][name] = file_digest(Path("run", name))
    Path("run/run.json").write_text(json.dumps(info))


@pytest.mark.parametrize(
    ("name", "change", "cell"),
    [
        ("adversarial.npy", lambda images: (images + 0.02).clip(0, 1), "digits/radius"),
        ("adversarial.npy", lambda images: np.load("run/clean.npy"), "digits/worst"),
        ("clean.npy", lambda images: np.load("run/adversarial.npy"), "digits/clean"),
        ("scores.npz", lambda old: old | {"digits/pgd/score": old["digits/pgd/score"] + 0.1}, "digits/worst"),
        ("scores.npz", lambda old: old | {"digits/pgd/msp": old["digits/pgd/msp"] - 0.01}, "digits/worst"),
        ("scores.npz", lambda old: old | {"id/clean/score": old["id/clean/score"] - 0.1}, "id/scores"),
    ],
)
def test_verify_fails_for_forged_files(bench, own_run, name, change, cell):
    forge(name, change)
    assert cell in failed_cells(bench("verify run", status=1))


def test_verify_fails_for_changed_weights_and_files(bench, own_run):
    torch.save(network("oe").state_dict(), "mine.pt")
    assert "weights" in failed_cells(bench("verify run", status=1))
    np.save("run/adversarial.npy", np.load("run/clean.npy"))
    assert "files" in failed_cells(bench("verify run", status=1))


def test_verify_runs_no_code_that_only_the_run_names(bench, refused, files):
    Path("theirs.py").write_text("def score(images):\n    return -images.mean((1, 2, 3))\n")
    bench(f"run {files} --detector theirs.py:score -n 2 --out run")
    bench("verify run")
    shutil.rmtree("cache")
    assert "would execute" in refused("verify run")
    bench("verify run --detector theirs.py:score")
