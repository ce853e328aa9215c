"""The job in docs/paper.md, from an installed wheel and outside the checkout."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import ROOT

FEWER_IMAGES = 'id = "id.npz"\nid-train = "train.npz"\nn = 4\nforce = true\n'
FEWER_STEPS = "outlier-attack-steps = 1\n"


def installed_wheel(folder):
    """Built from a copy, since building writes beside the sources."""
    source, pip = folder / "source", [sys.executable, "-m", "pip", "--quiet"]
    for name in ("attacks", "benchmark", "detectors", "results"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("setup.cfg", "pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    alone = ["--no-deps", "--no-index"]
    subprocess.run([*pip, "wheel", *alone, "--no-build-isolation", "-w", folder, source], check=True)
    subprocess.run([*pip, "install", *alone, "--target", folder / "site", *folder.glob("*.whl")], check=True)
    shutil.rmtree(source)
    return folder / "site"


@pytest.mark.skipif(not (shutil.which("pdflatex") and shutil.which("pdftotext")), reason="needs pdflatex and pdftotext")
def test_the_whole_job_runs_from_a_wheel(files, tmp_path_factory):
    page = (ROOT / "docs/paper.md").read_text("utf-8")
    code, sweep, commands = re.findall(r"```\w+\n(.*?)```", page, re.S)[:3]
    assert len((code + sweep + commands).splitlines()) < 60
    Path("mine.py").write_text(code)
    Path("paper.toml").write_text(FEWER_IMAGES + sweep + FEWER_STEPS)

    site = installed_wheel(tmp_path_factory.mktemp("wheel"))
    environment = os.environ | {"PYTHONPATH": str(site), "PATH": f"{site / 'bin'}{os.pathsep}{os.environ['PATH']}"}
    where = subprocess.check_output(
        [sys.executable, "-c", "import oodarena; print(oodarena.__file__)"], env=environment
    )
    assert Path(where.decode().strip()).is_relative_to(site)
    for command in commands.splitlines():
        subprocess.run(command.split(), env=environment, stdin=subprocess.DEVNULL, check=True)

    printed = subprocess.check_output(["pdftotext", "-layout", "table.pdf", "-"], encoding="utf-8")
    assert all(f"\n{name} " in printed for name in ("ACET", "ATOM", "Hinge (ours)"))
    assert len(re.findall(r"\d±\d", printed)) == 3 * (1 + 2 * 4)
    assert "race,extremes" in printed and "3 training seeds" in " ".join(printed.split())
    assert len(list(Path("checkpoints").rglob("id-only-*.safetensors"))) == 3
