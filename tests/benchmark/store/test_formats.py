"""What earlier releases wrote still opens, compares, verifies and resumes."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import oodarena
from oodarena.loading.weights import load_weights
from oodarena.store.formats import FORMAT_VERSION, read_run, write_record
from oodarena.store.pieces import saved_pieces
from tests.formats.samples import DATA, hidden, smooth
from tests.support import ROOT, shipped, worst_scores

FIRST = ROOT / "tests/formats/1"


def test_a_run_and_weights_of_the_first_release(bench):
    assert read_run(FIRST / "run").info.attack_versions == {"race": "1", "pgd": "1"}
    assert load_weights(FIRST / "weights.safetensors")[1].method == "ours"
    bench("verify", FIRST / "run", "--checkpoint", FIRST / "weights.safetensors", "--id", FIRST / "id.npz")


@pytest.mark.parametrize("name", ["run", "escalated", "curve/eps-0.05", "curve/eps-0.1"])
def test_every_stored_number_survives_the_migration(name):
    run = read_run(FIRST / name)
    with np.load(FIRST / name / "scores.npz") as arrays:
        for key, values in arrays.items():
            group, attack, quantity = key.replace("/square/", "/square-short/").split("/")
            found = run.groups[group].hashes if attack == "images" else run.groups[group].columns[attack][quantity]
            assert np.array_equal(found, values)
    write_record(Path("again"), run.info, run.groups)
    assert oodarena.compare("again").equals(oodarena.compare(FIRST / name))
    assert "<table" in oodarena.render(FIRST / name, format="html")


@pytest.mark.parametrize(("name", "detector"), [("escalated", hidden), ("curve", smooth)])
def test_runs_of_format_1_verify(name, detector):
    assert oodarena.verify(FIRST / name, detector=detector, id=DATA["id"]).passed.all()


def test_an_escalation_keeps_its_column_apart_from_the_attack_of_that_name():
    run = read_run(FIRST / "escalated")
    assert "square-short" in run.info.extras
    assert set(run.info.extras) <= set(run.groups["dark"].columns)


def test_an_edited_radius_in_format_1_is_seen(bench):
    record = Path(shutil.copytree(FIRST / "run", "run"), "run.json")
    record.write_text(record.read_text().replace('"eps": 0.1', '"eps": 0.3', 1))
    assert "two values for eps" in bench("verify run", status=1).stdout


def test_an_unfinished_run_of_format_1_is_read_and_finished():
    shutil.copytree(FIRST / "stopped", "runs/custom/smooth")
    pieces = {
        each.piece.attack: each.piece for each in saved_pieces(Path("runs/custom/smooth")) if each.piece.group == "dark"
    }
    (folder,) = oodarena.evaluate(smooth, **DATA, attacks="pgd,cw").attrs["runs"]
    assert worst_scores(read_run(Path(folder))) == pytest.approx(pieces["pgd"].column["score"])
    assert not Path("runs/custom/smooth/unfinished").exists()


def test_a_run_under_an_older_race_moves_aside():
    shutil.copytree(FIRST / "escalated", "runs/custom/hidden")
    oodarena.evaluate(hidden, **DATA, attack_id=True, budget=90)
    (aside,) = Path("runs/custom").glob("hidden-earlier-*")
    assert all((aside / path.name).read_bytes() == path.read_bytes() for path in (FIRST / "escalated").iterdir())
    assert read_run(Path("runs/custom/hidden")).info.lineage != read_run(aside).info.lineage


def test_newer_formats_are_refused(refused):
    shutil.copytree(FIRST / "run", "run")
    for source, copy in ((Path("run/run.json"),) * 2, (shipped("ours"), Path("new.safetensors"))):
        content = source.read_bytes()
        place = content.index(b"1", content.index(b"format_version"))
        copy.write_bytes(content[:place] + b"9" + content[place + 1 :])
    assert f"format version 9 and this release reads up to {FORMAT_VERSION}" in refused("compare run")
    assert "upgrade oodarena" in refused("run --checkpoint new.safetensors")
