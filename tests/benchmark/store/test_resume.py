"""Long runs lose nothing, and never use scores that have gone stale."""

import errno
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch

from oodarena import InputError, evaluate
from oodarena.base.files import holding
from oodarena.run.measurement import Measurement
from oodarena.store.claims import LOCK_FILE
from oodarena.store.finding import located
from oodarena.store.formats import read_run
from tests.support import BENCH, TWO_WORKERS, figure, measured, network, worst_scores


@pytest.fixture
def pieces(monkeypatch):
    """The pieces of work that were done, as group, attack and rows."""
    done, work = [], Measurement._piece

    def noted(measurement, *piece):
        saved = work(measurement, *piece)
        done.append(piece)
        return saved

    monkeypatch.setattr(Measurement, "_piece", noted)
    return done


def test_more_images_or_attacks_cost_only_the_new_work(fashion, pieces, bench):
    options = {"out": "run", "batch_size": 8}
    measured(fashion, "acet", n=8, attacks="pgd", **options)
    pieces.clear()
    measured(fashion, "acet", n=8, attacks="pgd", **options)
    assert not pieces
    grown = measured(fashion, "acet", n=16, attacks="pgd,cw", **options)
    new, old = range(8, 16), range(8)
    assert [piece[1:] for piece in pieces] == [("clean", new), ("pgd", new), ("cw", old), ("cw", new)]
    assert np.array_equal(worst_scores(grown), worst_scores(measured(fashion, "acet", attacks="pgd,cw", batch_size=8)))
    bench("verify run")


def test_an_overwritten_checkpoint_reuses_and_destroys_nothing(fashion):
    def run(name, **options):
        torch.save(network(name).state_dict(), "last.pt")
        return measured(fashion, checkpoint="last.pt", arch="tiny", attacks="pgd", **options)

    first, second = run("plain"), run("acet")
    assert np.array_equal(second.id_scores, measured(fashion, "acet", attacks="none").id_scores)
    assert np.array_equal(read_run(located(first.folder, first.info.lineage)).id_scores, first.id_scores)
    with pytest.raises(InputError, match=r"other weights.*--overwrite"):
        run("plain", out=first.folder)
    assert np.array_equal(run("plain", out=first.folder, overwrite=True).id_scores, first.id_scores)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"eps": 0.05}, "eps 0.1"),
        ({"seed": 1}, "seed 0"),
        ({"score": "energy"}, "other score"),
        ({"budget": 30}, "budget"),
    ],
)
def test_changed_settings_never_reuse_scores(fashion, change, named):
    measured(fashion, "plain", out="run", n=2)
    with pytest.raises(InputError, match=named):
        measured(fashion, "plain", out="run", n=2, **change)


def test_changed_code_or_data_never_reuses_scores(bench, refused, files, fashion):
    line = f"run {files} --detector mine.py:score --attacks pgd -n 2 --out run"
    Path("mine.py").write_text("def score(images):\n    return -images.mean((1, 2, 3))\n")
    bench(line)
    np.save("ood.npy", fashion["ood"][1:])
    assert "other images in digits" in refused(line)
    Path("mine.py").write_text("def score(images):\n    return -images.sum((1, 2, 3))\n")
    assert "other model code" in refused(line)


def test_a_full_disk_and_a_damaged_piece_end_in_a_clean_resume(bench, refused, files, pieces, monkeypatch):
    line, sync = f"run --detector acet {files} -n 8 --batch-size 4 --attacks pgd,cw --format csv --out", os.fsync
    unbroken, count = bench(line, "unbroken").stdout, len(pieces)
    pieces.clear()

    def full(descriptor):
        if len(pieces) == count - 1:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    assert "No space left on device" in refused(line, "run")
    assert "unfinished" in refused("compare run")
    monkeypatch.setattr(os, "fsync", sync)
    next(Path("run/unfinished").glob("piece-*")).write_bytes(b"PK")
    assert bench(line, "run").stdout == unbroken
    assert len(pieces) == count + 1


@pytest.mark.parametrize("name", ["run.json", "scores.npz", "adversarial.npy"])
def test_a_damaged_file_in_a_finished_run_is_named(bench, refused, files, name):
    bench(line := f"run --detector acet {files} -n 2 --attacks pgd --out run")
    Path("run", name).write_bytes(Path("run", name).read_bytes()[:-9])
    assert f"{name} is damaged" in refused(line)


def test_two_commands_on_one_folder(refused, files):
    with holding(Path("run", LOCK_FILE), Path("run")):
        assert "another command is writing" in refused(f"run --detector acet {files} --out run")


def heed_ctrl_c():
    """A shell's background job, as CI may be, hands down an ignored SIGINT."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def test_signals_lose_nothing(bench, files):
    line = f"run --detector acet {files} -n 96 --batch-size 8 --attacks race,pgd --format csv --out"
    for number in (signal.SIGKILL, signal.SIGTERM, signal.SIGINT):
        before = set(Path().glob("run/unfinished/piece-*"))
        command = [*BENCH, *line.split(), "run"]
        process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True, preexec_fn=heed_ctrl_c)
        while len(set(Path().glob("run/unfinished/piece-*")) - before) < 4 and process.poll() is None:
            time.sleep(0.01)
        process.send_signal(number)
        message = process.communicate()[1]
        if number != signal.SIGKILL:
            assert process.returncode == 128 + number
            assert message.endswith("repeat the command to resume.\n")
    assert bench(line, "run").stdout == bench(line, "unbroken").stdout


def two_workers(line):
    command = [sys.executable, *TWO_WORKERS, *BENCH[1:], *line.split()]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def test_two_workers_extend_one_workers_run_to_the_same_figures(bench, files):
    line = f"run --detector ours {files} --batch-size 8 --format csv"
    bench(f"{line} -n 8 --out shared")
    assert figure(two_workers(f"{line} -n 32 --out shared")) == pytest.approx(figure(bench(f"{line} -n 32").stdout))


@pytest.mark.parametrize("options", ["", "--optimizer muon --outlier-ratio 0.5 --id-only-learning-rate 0.02"])
def test_two_workers_train_as_well_as_one(bench, options):
    brief = "--outliers smooth-noise --epochs 1 --id-only-epochs 1 --outlier-attack-steps 1"
    line = f"train --detector atom {brief} {options} --out"
    paths = two_workers(f"{line} two").split(), bench(line, "one").stdout.split()
    two, one = (figure(evaluate(checkpoint=path, attacks="none"), "acc", "clean", "id") for (path,) in paths)
    assert one > 78
    assert two == pytest.approx(one, abs=1.5)
