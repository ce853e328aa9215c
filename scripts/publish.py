"""Measure a suite's shipped detectors, put the runs into results/, and rewrite the README's table.

Usage: python scripts/publish.py SUITE. The work is done in runs/, so it resumes.
"""

import shutil
import sys
from pathlib import Path

from oodarena import evaluate, results
from oodarena.audit.regression import readme_block, readme_table
from oodarena.detectors.methods import METHODS
from oodarena.store.formats import read_run
from oodarena.store.record import INFO_FILE, SCORES_FILE


def main(suite: str) -> None:
    published = []
    for method in METHODS:
        (folder,) = evaluate(method, suite=suite, precision="float32").attrs["runs"]
        (target := results.RUNS / suite / method).mkdir(parents=True, exist_ok=True)
        for name in (INFO_FILE, SCORES_FILE):
            shutil.copyfile(Path(folder, name), target / name)
        published.append(read_run(target))
    readme, table = results.ROOT.with_name("README.md"), readme_table(published) + "\n"
    readme.write_text(readme_block(suite).sub(lambda _: table, readme.read_text("utf-8")), "utf-8")


if __name__ == "__main__":
    main(*sys.argv[1:])
