"""Runs under several threats: their headings, the corruptions that win, and the table that gathers them."""

import csv
import io
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import oodarena
from oodarena.attacks.corruptions import ORIGINS
from oodarena.report.comparison import Comparison
from oodarena.report.selection import Selection
from oodarena.stats.fooled import fooled_csv
from oodarena.store.finding import runs_under
from oodarena.store.record import Group
from tests.benchmark.report.made_up import peer_auc
from tests.support import figure, invented_run

IDS, OODS = np.random.default_rng(0).normal(size=(2, 100))
KINDS = {
    "": ({"race": 0, "pgd": -0.2}, {}),
    "-corruption": ({"corruption": 1}, {"threat": "corruption", "eps": 0, "budget": None}),
    "-compositional": ({"race": -1}, {"threat": "compositional"}),
    "-attack-id": ({"race": 0}, {}),
}


def published(label, shift):
    for suffix, (attacks, options) in KINDS.items():
        columns = {attack: OODS + shift + change for attack, change in {"clean": 2, **attacks}.items()}
        run = invented_run(IDS, {"far": columns}, label, **options)
        for column in run.groups["far"].columns.values() if "threat" in options else ():
            column["origin"] = np.ones(100, int)
        if suffix == "-attack-id":
            clean = run.groups["id"].columns["clean"]
            moved = {"race": clean | {"score": clean["score"] + 0.5}}
            run.groups["attacked-id"] = Group(run.groups["id"].hashes, moved, is_ood=False)
            run.info.sets["attacked-id"] = run.info.sets["id"]
        yield replace(run, folder=Path(label + suffix), source="published")


@pytest.fixture
def shipped():
    return [*published("a", 1), *published("b", 0)]


def test_each_column_comes_from_its_own_run(shipped):
    comparison = Comparison(shipped, Selection(layout="threats"))
    changes = {"clean": 2, "corrupted": 1, "attacked": -0.2, "compositional": -1, "ID-attacked": 1.5}
    for row, shift in zip(comparison.frame().to_dict("records"), (1, 0), strict=True):
        wanted = [peer_auc(IDS, OODS + shift + change) for change in (*changes.values(), -0.5)]
        found = [row[f"mixed/{title}/auc"] for title in (*changes, "both-attacked")]
        assert found == pytest.approx(wanted)
        lines = map(str.split, comparison.render("text").replace("*", "").splitlines())
        assert [row["label"], "[p]", *(f"{value:.1f}" for value in found)] in lines


def test_namesakes_with_other_weights_stay_apart(shipped):
    shipped[1].info.fingerprints = {"weights": "other"}
    assert len(Comparison(shipped[:2], Selection(layout="threats")).frame()) == 2


def test_side_runs_get_no_tables_of_their_own_and_repeat_no_figure(shipped):
    comparison = Comparison(shipped, Selection())
    text, long = comparison.render("text"), comparison.frame()
    assert text.count("Accuracy and detection") == text.count("under each threat") == 1
    assert "not ranked together" not in text
    assert not long.duplicated(["label", "threat", "ood_set", "attack", "metric"]).any()
    assert figure(long.query("label == 'b'"), attack="both-attacked") == pytest.approx(peer_auc(IDS + 0.5, OODS))
    assert set(long.threat) == {"ball", "corruption", "compositional"}


def test_a_label_is_filled_in_once_and_with_attacked_id_images_where_wanted(shipped):
    *_, with_id = (replace(run, source="run") for run in published("mine", 0))
    for own in (with_id, with_id.narrowed(["race"], ["far"])):
        (board,) = Comparison([own], Selection(), shipped).boards()
        assert sorted(entry.label for entry in board.entries) == ["a", "b", "mine"]
        assert {"attacked-id" in run.groups for run in board.runs} == {own is with_id}


def test_reports_name_the_corruptions_that_win(bench, files):
    images = files.replace("--eps 0.1", "")
    shown = bench(f"run {images} -n 10 --detector oe --threat corruption").stdout
    assert "ε" not in shown and "unchecked" not in shown and "elsewhere" not in shown
    (run,) = runs_under(Path("runs"))
    group = run.groups["digits"]
    origins = [ORIGINS[index] for index in group.column("worst")["origin"]]
    names = [name for name, _ in origins]
    most = max(names, key=names.count)
    assert f"oe {most} {10 * names.count(most):.1f}" in " ".join(shown.split())
    group.names, run.info.threshold = np.arange(10).astype(str), 0
    listed = {int(row["file"]): row["corruption"] for row in csv.DictReader(io.StringIO(fooled_csv(run)))}
    assert listed == {row: f"{name} {severity}" for row, (name, severity) in enumerate(origins)}

    assert "elsewhere" not in bench(f"run {files} -n 4 --detector oe --threat compositional --budget 20").stdout
    assert "not ranked together" in oodarena.render("runs") and "robustness curve" not in oodarena.render("runs")
    assert f"({most} " in oodarena.render("runs", format="html")
