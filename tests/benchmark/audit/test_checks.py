"""`bench check` as a gate and as the regression of published numbers, and `bench verify`."""

import json
import shutil
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import torch

import oodarena
from oodarena import results
from oodarena.attacks import paper
from oodarena.base.files import digest, file_digest
from oodarena.loading.weights import load_weights, save_weights
from tests.support import measured, network, normal_run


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


@pytest.mark.parametrize("unattacked", ["--attacks none", "--eps 0"])
def test_the_gate_needs_an_attack(bench, files, unattacked):
    bench(f"run --detector oe {files.removesuffix('--eps 0.1')} {unattacked} -n 8 --out run")
    assert failed_cells(bench("check run --floor auc=50 --floor clean/auc=50", status=1)) == {"mixed/worst/auc"}
    assert failed_cells(bench("check run --against run", status=1)) == {"run/attacks"}


@pytest.mark.parametrize(
    ("floors", "wanted"),
    [
        ("auc=0.9", "in percent; write 90"),
        ("acc=0.85", "in percent; write 85"),
        ("auc=101", "from 0 to 100"),
        ("auc=-1", "from 0 to 100"),
        ("mmsp=50", "from 0 to 1"),
        ("mmsp=0.5%", "from 0 to 1"),
        ("auc=nan", "from 0 to 100"),
        ("auc=90 --floor mixed/worst/AUC=1", "mixed/worst/auc twice"),
        ("auc", "needs a value"),
        ("gradients=5", "no floor"),
    ],
)
def test_a_slip_in_a_floor_is_refused(refused, floors, wanted):
    normal_run("new", 1, folder="run")
    assert wanted in refused(f"check run --floor {floors}")


def test_a_small_percentage_can_be_meant(bench):
    normal_run("new", 1, folder="run")
    bench("check run --floor tpr95=0.5% --floor fpr95-id-positive=99")


def test_runs_with_other_budgets_on_the_id_side_are_kept_apart(bench, files):
    for budget in (10, 12):
        bench(f"run --detector oe {files} -n 2 --attacks pgd --attack-id --budget {budget} --out runs/{budget}")
    assert "differ in budget (10 against 12)" in " ".join(bench("compare runs").stdout.split())
    assert "protocol" in failed_cells(bench("check runs/10 --against runs/12", status=1))


@pytest.fixture
def checkout(monkeypatch, tmp_path):
    """A copy of the published results, to tamper with."""
    shutil.copytree(results.ROOT, "copy/results")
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


def test_a_missing_run_fails(bench, checkout):
    shutil.rmtree(results.RUNS / "fashion/oe")
    assert failed_cells(bench(checkout, status=1)) == {"fashion/oe"}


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
    rewrite(files=json.loads(Path("run/run.json").read_text())["files"] | {name: file_digest(Path("run", name))})


def rewrite(**changes):
    info = json.loads(Path("run/run.json").read_text()) | changes
    del info["seal"]
    Path("run/run.json").write_text(json.dumps(info | {"seal": digest(info)}))


@pytest.mark.parametrize(
    ("name", "change", "cell"),
    [
        ("adversarial.npy", lambda images: (images + 0.02).clip(0, 1), "digits/radius"),
        ("adversarial.npy", lambda images: np.load("run/clean.npy"), "digits/worst"),
        ("clean.npy", lambda images: np.load("run/adversarial.npy"), "digits/clean"),
        ("scores.npz", lambda old: old | {"digits/pgd/score": old["digits/pgd/score"] + 0.1}, "digits/worst"),
        ("scores.npz", lambda old: old | {"digits/pgd/msp": old["digits/pgd/msp"] - 0.01}, "digits/worst"),
        ("scores.npz", lambda old: old | {"id/clean/score": old["id/clean/score"] - 0.1}, "id/scores"),
        ("scores.npz", lambda old: old | {"id/clean/score": old["id/clean/score"] - np.eye(300)[299]}, "id/scores"),
        ("scores.npz", lambda old: old | {"id/clean/correct": np.ones(300, bool)}, "id/accuracy"),
        ("scores.npz", lambda old: old | {"id/clean/labelled": old["id/clean/correct"]}, "id/accuracy"),
        ("scores.npz", lambda old: old | {"digits/images/hash": old["digits/images/hash"][::-1]}, "digits/sample"),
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


def test_verify_fails_for_an_edited_record(bench, own_run):
    record = Path("run/run.json")
    record.write_text(record.read_text().replace('"unchecked"', '"trusted"'))
    assert failed_cells(bench("verify run", status=1)) == {"record"}


@pytest.mark.parametrize(("eps", "cell"), [(0.12, "eps"), (0.3, "eps"), (0.05, "digits/radius")])
def test_verify_sees_from_the_images_that_the_radius_was_edited(bench, own_run, eps, cell):
    rewrite(eps=eps)
    assert failed_cells(bench("verify run", status=1)) == {cell}


def test_verify_says_what_it_could_not_check(bench, own_run):
    Path("id.npz").rename("moved.npz")
    assert {"id/scores", "each attack"} <= set(oodarena.verify("run").query("not checked").cell)
    assert "could not be made" in bench("verify run").stdout
    assert "id/scores" in set(oodarena.verify("run", id="moved.npz").query("checked").cell)


def test_verify_passes_a_blank_float_image_that_was_resized(fashion):
    wide = np.zeros((2, 28, 60), np.float32)
    wide[:, :, 0] = 0.3001  # Cropped away, which leaves floats that are whole bytes.
    assert oodarena.verify(
        measured(fashion, "acet", ood={"blank": wide}, attacks="pgd", force=True).folder
    ).passed.all()
