"""Sweeps against the single commands, and what they do with slips, failures and edits."""

import io
import json
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch

import oodarena
from oodarena.api.sweeping import keys
from oodarena.api.sweeping.grid import grid_of, with_own_settings
from oodarena.api.sweeping.naming import named
from oodarena.base.text_files import read_toml
from oodarena.loading.weights import load_weights
from tests.support import ROOT, figure

DATA = 'id = "id.npz"\nood = { digits = "ood.npy" }\nn = 8\n'
QUICK = (
    '[train]\nid-train = "train.npz"\nsuite = "fashion"\nepochs = 0.5\nid-only-epochs = 4\noutlier-attack-steps = 1\n'
)
LOSS = """
from torch.nn.functional import cross_entropy
from oodarena.extend import uniform_loss

def mine(step, weight=1.0):
    z_x, z_o = step.forward(step.images, step.outliers)
    return cross_entropy(z_x, step.labels) + weight * uniform_loss(z_o)
"""


def written(text, name="sweep.toml"):
    Path(name).write_text(text)
    return name


def table_of(result):
    return pd.read_csv(io.StringIO(result.stdout))


def stamps(folder, pattern):
    return {path: path.stat().st_mtime_ns for path in Path(folder).rglob(pattern)}


def cells(**options):
    return named(with_own_settings(grid_of(keys.table(options, "the sweep"), "the sweep", Path()), "the sweep"))


def test_a_sweep_equals_the_single_commands_and_is_not_done_twice(bench, files):
    written(DATA + 'detector = ["acet", "oe"]\neps = [0.05, "26/255"]\nattacks = "pgd"\nscore = ["msp", "energy"]')
    result = bench("sweep sweep.toml --format csv")
    assert "8 left, about" in result.stderr and "not ranked together" not in result.stderr
    swept = table_of(result)
    for detector, eps, score in (("acet", "0.05", "energy"), ("oe", "26/255", "msp")):
        line = f"--id id.npz --ood digits=ood.npy -n 8 --attacks pgd --detector {detector} --eps {eps} --score {score}"
        single = table_of(bench(f"run {line} --out single/{detector} --format csv"))
        same = swept[(swept.label == single.label[0]) & (swept.eps == single.eps[0])]
        pd.testing.assert_frame_equal(same.reset_index(drop=True), single)
    before, again = stamps("runs", "*.np[yz]"), bench("sweep sweep.toml --layout sets -o table.tex")
    assert "All are finished" in again.stderr and "robustness curve" in again.stdout
    assert stamps("runs", "*.np[yz]") == before and len(stamps("runs", "scores.npz")) == 8
    assert r"\cmidrule" in Path("table.tex").read_text()


def test_a_cell_that_another_extends_keeps_its_own_run(files):
    options = {"id": "id.npz", "ood": "ood.npy", "n": 4, "eps": 0.1, "detector": "oe", "attacks": ["pgd", "pgd,cw"]}
    folders = oodarena.sweep(**options, out="elsewhere").attrs["runs"]
    assert [json.loads(Path(folder, "run.json").read_text())["attacks"] for folder in folders] == [
        ["pgd"],
        ["pgd", "cw"],
    ]
    assert all("elsewhere" in folder for folder in folders) and not Path("runs").exists()


def test_a_failed_cell_is_listed_and_the_rest_go_on(bench, refused, files):
    written("def broken(search):\n    return 1 / 0\n", "mine.py")
    written(DATA + 'detector = ["atmo", "oe"]\neps = 0.1\nattacks = ["mine.py:broken", "pgd"]')
    result = bench("sweep sweep.toml --format csv -q", status=1)
    assert set(table_of(result).label) == {"oe"}
    assert "3 of 4 cells failed" in result.stderr and "Did you mean atom?" in result.stderr
    assert 'mine.py", line 2, in broken' in result.stderr
    assert set(oodarena.sweep("sweep.toml", attacks="pgd").attrs["failed"]) == {"atmo"}
    assert "1 of 1 cells failed" in refused("sweep", written(DATA + 'checkpoint = "missing.pt"'))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('detectors = ["oe"]', "Did you mean detector?"),
        ('detector = "oe"\n[trian]\nseed = 1', "Did you mean train?"),
        ('detector = "oe"\n[train]\nepohcs = 1', "Did you mean epochs?"),
        ('detector = "oe"\n[compare]\nlayuot = "sets"', "Did you mean layout?"),
        ('detector = "oe"\n[[variant]]\nbugdet = 9', "Did you mean budget?"),
        ('detector = "oe"\nepochs = 1', "it goes under [train]"),
        ('detector = "oe"\n[train]\nseed = 1\nattacks = "fast"', "it goes above the first table"),
        ('detector = "oe"\n[ood]\nfar = "ood.npy"\neps = [0.1, 0.2]', "above the first table"),
        ('detector = "oe"\narch = "tiny"\n[train]', "put it under [train]"),
        ('detector = "oe"\nbudget = "90"', "takes a whole number"),
        ('detector = "oe"\nquantize = "no"', "takes true or false"),
        ('detector = "oe"\nseed = [true]', "takes a whole number"),
        ('detector = "oe"\ndevice = ["cpu"]', "device cannot be"),
        ('detector = "oe"\nattack-id = true\nattack_id = false', "twice"),
        ('detector = "oe"\neps = []', "is empty"),
        ('detector = "oe"\neps = 8/255', "go in quotes"),
        ('detector = "oe"\nmetrics = ["auk"]', "unknown metric"),
        ("detector = 3", "detector cannot be 3"),
        ("eps = 0.1", "names nothing to measure"),
        (f'detector = "oe"\nseed = {[*range(200)]}\nbudget = {[*range(200)]}', "past the limit"),
    ],
)
def test_a_slip_in_the_file_stops_before_any_work(refused, text, message):
    assert message in refused("sweep", written(text))
    assert [path.name for path in Path().iterdir()] == ["sweep.toml"]


def test_labels_say_what_sets_a_row_apart():
    def titles(**options):
        return [cell.title for cell in cells(**options)]

    assert titles(detector="acet,atom", eps=[0.1, 0.1]) == ["acet", "atom"]
    assert titles(detector="acet", seed=[0, 1]) == ["acet-attack_seed=0", "acet-attack_seed=1"]
    assert titles(checkpoint=["a/m-seed1.pt", "b.pt"], score="knn:k=3") == ["m-knn-k=3-seed1", "b-knn-k=3"]
    assert len(set(titles(checkpoint=["a/best.pt", "b/best.pt"], id_train=[object(), object()]))) == 4
    assert titles(detector="oe", eps=0.2, train={"eps": [0.1, 0.3], "seed": 2}) == [
        "oe-train_eps=0.1-seed2",
        "oe-train_eps=0.3-seed2",
    ]
    written(LOSS, "mine.py")
    assert titles(detector=["oe", "mine.py:mine"], train={"weight": [1, 2]}) == ["oe", "mine-weight=1", "mine-weight=2"]


def test_the_ablation_has_its_nine_cells():
    found = cells(**read_toml(ROOT / "scripts/ablation.toml", "sweep file"))
    variants = {"ours": {}, "no-attacked-id": {"warm_up": 4}, "one-reject-class": {"reject_classes": 1}}
    shared = {"detector": "ours", "epochs": 4, "out": "../checkpoints/ablation"}
    assert {cell.label: cell.train for cell in found} == {
        f"{name}-seed{seed}": shared | {"seed": seed} | own for name, own in variants.items() for seed in range(3)
    }


def test_training_is_shared_and_an_edit_trains_anew(bench, files, monkeypatch):
    written(LOSS, "mine.py")
    written(DATA + f'detector = ["oe", "mine.py:mine"]\nattacks = "pgd"\neps = [0.05, 0.1]\nforce = true\n{QUICK}')
    Path("other").mkdir()
    monkeypatch.chdir("other")
    first = bench("sweep ../sweep.toml --format csv")
    assert "2 left to train, about" in first.stderr
    weights = stamps("checkpoints", "*.safetensors")
    assert sorted(path.name.rpartition("-")[0] for path in weights) == ["id-only", "mine", "oe"]
    alone = oodarena.train(
        "../mine.py:mine", "fashion", id_train="../train.npz", epochs=0.5, id_only_epochs=4, outlier_attack_steps=1
    )
    (swept,) = (path for path in weights if path.name.startswith("mine"))
    torch.testing.assert_close(load_weights(swept)[0], load_weights(alone)[0], rtol=0, atol=0)

    written(LOSS.replace("weight * ", "0 * "), "../mine.py")
    second = bench("sweep ../sweep.toml --format csv")
    assert "1 left to train" in second.stderr
    assert weights.items() <= stamps("checkpoints", "*.safetensors").items()
    for label, is_same in (("oe", True), ("mine", False)):
        old, new = (
            figure(table_of(each).query(f"label == '{label}' and eps == 0.1"), "mmsp") for each in (first, second)
        )
        assert (old == new) == is_same


def test_two_workers_train_measure_and_get_past_a_failure(files):
    written("def broken(search):\n    return 1 / 0\n", "mine.py")
    written(DATA + f'detector = "oe"\neps = 0.1\nattacks = ["mine.py:broken", "pgd"]\nforce = true\n{QUICK}')
    launcher = "-m torch.distributed.run --nproc-per-node 2 --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0"
    command = [sys.executable, *launcher.split(), "-m", "oodarena", "sweep", "sweep.toml", "--format", "csv"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert done.stderr.count("1 of 2 cells failed") == 1, done.stderr
    (weights,) = Path("checkpoints").rglob("oe-*.safetensors")
    options = {"id": "id.npz", "ood": "ood.npy", "n": 8, "eps": 0.1, "attacks": "pgd", "force": True, "out": "alone"}
    assert figure(done.stdout, "mmsp") == pytest.approx(
        figure(oodarena.evaluate(checkpoint=weights, **options), "mmsp")
    )
