"""Where runs go, what they take over, and that nothing of the user's is lost."""

import os
import random
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import oodarena
from oodarena import InputError
from oodarena.base import files as base_files
from oodarena.store.finding import runs_under
from oodarena.store.formats import check_images
from oodarena.store.record import RUN_FILES
from tests.support import figure, measured, network, worst_scores

RANDOM = np.random.default_rng(0)
TOY = {"id": RANDOM.integers(128, 256, (24, 4, 4), np.uint8), "ood": RANDOM.integers(0, 200, (8, 4, 4), np.uint8)}


def darkness(state):
    """A detector whose code and tensors stay the same when `state` changes."""

    def score(images):
        means = images.mean((1, 2, 3))
        return state["dark"] * torch.relu(0.45 - means) - means - state["id"] * torch.relu(means - 0.7)

    return score


def toy(dark=0, id=0, **options):
    return measured(TOY, darkness({"dark": dark, "id": id}), **{"attacks": "pgd", "n": 4, "force": True} | options)


def folders():
    return sorted(path.name for path in Path("runs/custom").iterdir() if path.is_dir())


def test_other_settings_get_names_that_say_so():
    changes = [{}, {"eps": 0.05}, {"eps": "8/255", "seed": 1}, {"n": 2}, {"attacks": "cw"}, {"quantize": True}]
    runs = [toy(**change) for change in changes]
    names = ["score", "score-eps0.05", "score-eps8of255-attack-seed1", "score-n2", "score-cw", "score-8-bit"]
    assert [run.folder.name for run in runs] == names
    assert [toy(**change).info.lineage for change in changes] == [run.info.lineage for run in runs]
    assert folders() == sorted(names)


@pytest.mark.parametrize("change", [{"dark": 9}, {"id": 9}])
def test_a_change_that_no_fingerprint_shows_takes_over_the_label(change):
    old = [toy(), toy(eps=0.05)]
    new = toy(**change, eps=0.05)
    assert new.info.fingerprints == old[0].info.fingerprints
    assert new.folder.name == "score"
    assert np.array_equal(worst_scores(new), worst_scores(fresh := toy(**change, eps=0.05, out="fresh")))
    assert np.array_equal(new.id_scores, fresh.id_scores)
    aside = [run for run in runs_under(Path("runs")) if "-earlier-" in run.folder.name]
    assert {run.info.lineage for run in aside} == {run.info.lineage for run in old}
    assert len(folders()) == 3


def test_a_detector_that_returns_takes_its_old_run_back():
    first = toy()
    toy(dark=9)
    assert toy().info.lineage == first.info.lineage
    assert len(runs_under(Path("runs"))) == 2


def test_a_changed_backward_pass_is_measured_again():
    state = {"sign": 1}

    def score(images):
        means = -images.mean((1, 2, 3))
        return means.detach() + state["sign"] * (means - means.detach())

    honest = measured(TOY, score, attacks="pgd", n=4)
    state["sign"] = -1
    assert worst_scores(measured(TOY, score, attacks="pgd", n=4)).mean() > worst_scores(honest).mean()


def test_every_imported_module_is_part_of_the_identity(bench, refused, files, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    Path("rule.py").write_text(
        "def score(images):\n    from middle import GAIN\n    return -GAIN * images.mean((1, 2, 3))\n"
    )
    Path("middle.py").write_text("import innermost\nGAIN = 1\n")
    Path("innermost.py").write_text("UNUSED = 1\n")
    bench(line := f"run --detector rule.py:score {files} --attacks pgd -n 2 --out run")
    Path("innermost.py").write_text("UNUSED = 2\n")
    assert "other model code" in refused(line)


@pytest.mark.parametrize("name", RUN_FILES)
@pytest.mark.parametrize("overwrite", [False, True])
def test_a_users_file_in_the_way_is_kept(name, overwrite):
    Path("out").mkdir()
    Path("out", name).write_text("mine")
    with pytest.raises(InputError, match=f"{name} is not from a run"):
        toy(out="out", overwrite=overwrite)
    assert Path("out", name).read_text() == "mine"


def test_a_runs_file_that_the_user_changed_is_kept_by_overwrite():
    toy(out="out")
    Path("out/clean.npy").write_text("mine")
    check_images(toy(out="out", overwrite=True))
    assert [path.read_text() for path in Path("out").glob("clean-changed-*.npy")] == ["mine"]


def test_no_report_replaces_a_runs_file(bench, refused, files):
    line = f"run --detector acet {files} -n 2 --attacks pgd --out r"
    assert "run's own files" in refused(f"{line} -o r/run.json")
    bench(line)
    Path("link.txt").symlink_to("r/scores.npz")
    for other in ("compare r -o r/clean.npy", "compare r -o link.txt", "check r --floor auc=2 --junit r/run.json"):
        assert "run's own files" in refused(other)
    bench("verify r")


class Killed(BaseException):
    pass


@pytest.fixture
def fuse(monkeypatch):
    """Stops the program at a chosen change to the file system, and refuses every later one, as a kill would."""
    left = {"changes": None}

    def guarded(function):
        def change(*args, **kwargs):
            if left["changes"] is not None:
                left["changes"] -= 1
                if left["changes"] < 0:
                    raise Killed
            return function(*args, **kwargs)

        return change

    for name in ("replace", "rename", "unlink", "rmdir"):
        monkeypatch.setattr(Path, name, guarded(getattr(Path, name)))
    monkeypatch.setattr(base_files.os, "fsync", lambda descriptor: None)
    return left


def attempt(fuse, changes, **options):
    fuse["changes"] = changes
    try:
        return toy(**options)
    except Killed:
        return None
    finally:
        fuse["changes"] = None


def test_a_kill_at_any_moment_of_an_overwrite_leaves_a_whole_run(fuse):
    old, new = (worst_scores(toy(dark=dark, out=f"fresh{dark}")).tolist() for dark in (0, 9))
    seen = []
    for changes in range(0, 1000, 2):
        toy(out=(out := f"run{changes}"))
        finished = attempt(fuse, changes, dark=9, out=out, overwrite=True)
        (run,) = runs_under(Path(out))
        check_images(run)
        seen.append([old, new].index(worst_scores(run).tolist()))
        if finished:
            break
    assert seen == sorted(seen)
    assert seen[0] == 0 and seen[-2] == 1


def test_a_stopped_overwrite_resumes_and_fails_the_gate_meanwhile(fuse, capsys):
    toy(out="run")
    assert oodarena.check("run", floors={"auc": 2}).passed.all()
    assert attempt(fuse, 4, dark=9, out="run", overwrite=True) is None
    assert oodarena.check("run", floors={"auc": 2}).query("not passed").cell.tolist() == ["run/current"]
    toy(dark=9, out="run", overwrite=True, quiet=False)
    assert "Resuming" in capsys.readouterr().err
    assert oodarena.check("run", floors={"auc": 2}).passed.all()


@pytest.mark.parametrize("seed", range(4))
def test_random_histories_lose_nothing_and_mix_nothing_up(fuse, seed):
    chance, fresh, dark, finished = random.Random(seed), {}, 0, set()
    Path("runs/custom/score/unfinished").mkdir(parents=True)
    mine = [Path("runs/custom/score", name) for name in ("notes.txt", ".lock", "unfinished/piece-1.npz")]
    for path in mine:
        path.write_text("mine")

    def result(run):
        return run.info.eps, tuple(worst_scores(run)[:2])

    def expected(**options):
        if (key := str(options)) not in fresh:
            fresh[key] = toy(**options, out=f"fresh/{len(fresh)}")
        return fresh[key]

    for _ in range(30):
        dark = chance.choice([dark, dark, 0, 3, 9])
        options = {"dark": dark, "eps": chance.choice([0.1, 0.05]), "n": chance.choice([2, 4]), "batch_size": 2}
        changes = chance.choice([None, chance.randrange(50)])
        if run := attempt(fuse, changes, **options, overwrite=chance.random() < 0.25):
            assert np.array_equal(worst_scores(run), worst_scores(expected(**options)))
            assert figure(oodarena.compare(run.folder)) == figure(oodarena.compare(expected(**options).folder))
            finished.add(result(run))
            for each in runs_under(Path("runs")):
                if "-earlier-" not in each.folder.name:
                    assert result(each) == result(expected(**options | {"eps": each.info.eps}))
        stored = runs_under(Path("runs"), required=False)
        for each in stored:
            check_images(each)
        assert finished <= set(map(result, stored))
        assert all(path.read_text() == "mine" for path in mine)


def test_a_repeat_searches_for_nothing(fashion, monkeypatch):
    first = measured(fashion, model=network("acet"), n=4)
    monkeypatch.setattr(os, "fsync", None)
    assert measured(fashion, model=network("acet"), n=4).info == first.info
