import csv
import io
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import oodarena
from tests.support import figure, normal_run

HOSTILE = ["=1+1", "<script>alert(1)</script>", r"50%_a&b #\input{x} $é", "a|b **c** [d](e)"]


@pytest.fixture
def hostile_runs():
    for index, label in enumerate(HOSTILE):
        normal_run(label, index / 2, folder=f"runs/{index}")


def test_runs_with_different_radii_are_not_ranked_together(bench):
    normal_run("mine", 0, folder="runs/a", eps=0.031)
    normal_run("theirs", 3, folder="runs/b")
    shown = bench("compare").stdout
    assert "differ in eps (0.031 against 8/255)" in shown
    assert "best in its column" not in shown


def test_different_sample_sizes_are_compared_on_common_images(bench):
    normal_run("few", 1, n=50, folder="runs/a")
    normal_run("many", 1, n=200, folder="runs/b")
    assert "compared on their common images" in bench("compare").stdout
    table = oodarena.compare()
    assert figure(table.query("label == 'few'")) == figure(table.query("label == 'many'"))


def test_the_published_table_fits_100_columns_and_needs_no_torch():
    program = (
        "import sys, oodarena.cli.main as m; m.main(['compare'], standalone_mode=False); print('torch' in sys.modules)"
    )
    *lines, imported = subprocess.check_output([sys.executable, "-c", program], encoding="utf-8").splitlines()
    assert imported == "False"
    assert max(map(len, lines)) <= 100
    assert any("MMSP before and after attack" in line for line in lines)


def test_help_imports_nothing_heavy():
    for line in ("--help", "run --help", "--version"):
        command = [sys.executable, "-X", "importtime", "-m", "oodarena", *line.split()]
        imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
        assert " click" in imports
        assert " numpy" not in imports


def test_choosing_metrics_sets_and_attacks(bench):
    line = "compare --suite fashion --metrics tpr99,fpr95-ood-positive --sets mnist --attacks pgd,worst --format json"
    rows = json.loads(bench(line).stdout)
    assert {(row["ood_set"], row["attack"], row["metric"]) for row in rows} == {
        ("mnist", attack, metric) for attack in ("pgd", "worst") for metric in ("tpr99", "fpr95-ood-positive")
    }
    assert all(row["ci_low"] <= row["value"] <= row["ci_high"] for row in rows)


def test_other_peoples_numbers_stand_apart(bench):
    ours, both = bench("compare").stdout, bench("compare --literature").stdout
    assert both.startswith(ours)
    assert "other protocols" in both.removeprefix(ours).lower()


def test_labels_stay_text_in_csv_and_markdown(bench, hostile_runs):
    labels = {row["label"] for row in csv.DictReader(io.StringIO(bench("compare --format csv").stdout))}
    assert labels == {"'=1+1", *HOSTILE[1:]}
    markdown = bench("compare --format markdown").stdout
    assert r"a\|b \*\*c\*\* \[d\](e)" in markdown
    assert "<script>" not in markdown


@pytest.mark.skipif(not (shutil.which("pdflatex") and shutil.which("pdftotext")), reason="needs pdflatex and pdftotext")
@pytest.mark.parametrize("document", ["table", "paper"])
@pytest.mark.parametrize("layout", ["attacks", "sets"])
def test_latex_compiles_alone_and_inside_a_paper(bench, hostile_runs, document, layout):
    bench(f"compare -o table.tex --layout {layout} --metrics auc,tpr95")
    Path("paper.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs}\begin{document}\input{table}\end{document}"
    )
    subprocess.run(["pdflatex", "-halt-on-error", "-interaction=batchmode", document], check=True)
    text = " ".join(subprocess.check_output(["pdftotext", f"{document}.pdf", "-"], encoding="utf-8").split())
    for wanted in ("input{x}", "<script>", "8/255", "200 from far", "at least 95% of clean ID images"):
        assert wanted in text


def test_plots_are_saved_as_pdf_and_png(bench, hostile_runs):
    bench("compare --plots plots")
    for name in ("roc", "histograms", "cost", "wins"):
        assert Path(f"plots/custom-{name}.pdf").read_bytes().startswith(b"%PDF")
        assert Path(f"plots/custom-{name}.png").read_bytes().startswith(b"\x89PNG")
