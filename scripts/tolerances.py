"""Derive the tolerances of `bench check`: twice the largest move of any cell under another seed and thread count."""

import math
import tempfile
from collections import defaultdict
from pathlib import Path

import torch

from oodarena import evaluate, results
from oodarena.audit.regression import METRICS, tolerance_class
from oodarena.base.files import write_json
from oodarena.stats.figures import Figures
from oodarena.store.finding import published_runs
from oodarena.store.formats import read_run
from oodarena.store.identity import on_common_images

REFERENCE_IMAGES = 128
TRIALS = {"fashion": [(1, 1, 32), (2, 2, 16)], "cifar10-lite": [(1, 2, 8)]}
"""The seed, the threads and the images from each set."""
MARGIN = 2


def main() -> None:
    largest: dict[str, float] = defaultdict(float)
    for run in published_runs():
        for seed, threads, n in TRIALS[run.info.suite]:
            torch.set_num_threads(threads)
            with tempfile.TemporaryDirectory() as folder:
                evaluate(run.info.label, suite=run.info.suite, seed=seed, n=n, out=folder, precision="float32")
                old, new = map(Figures, on_common_images([run, read_run(Path(folder))]))
            for cell in old.cells(METRICS):
                if (before := old.estimate(cell)) and (after := new.estimate(cell)):
                    move = abs(after.value - before.value) * math.sqrt(before.n / REFERENCE_IMAGES)
                    move /= max(before.value, 1) if cell.metric.name == "gradients" else 1
                    largest[tolerance_class(cell)] = max(largest[tolerance_class(cell)], move)
    tolerances = {name: round(MARGIN * move, 4) for name, move in sorted(largest.items())}
    write_json(results.ROOT / "tolerances.json", {"n": REFERENCE_IMAGES, "tolerances": tolerances})


if __name__ == "__main__":
    main()
