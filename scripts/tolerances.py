"""Derive the tolerances of `bench check`: twice the largest move of any cell under another seed and thread count."""

import math
from collections import defaultdict
from itertools import product

import torch

from oodarena import results
from oodarena.audit.regression import fresh_run, paired_cells, tolerance_class
from oodarena.base.files import write_json
from oodarena.detectors.methods import METHODS
from oodarena.store.formats import read_run

REFERENCE_IMAGES = 128
TRIALS = {"fashion": (1, 1, 16), "cifar10-lite": (2, 2, 4)}
"""The seed, the threads and the images from each set."""
MARGIN = 2


def main() -> None:
    largest: dict[str, float] = defaultdict(float)
    for (suite, (seed, threads, n)), method, variant in product(TRIALS.items(), METHODS, results.VARIANTS):
        run = read_run(results.RUNS / suite / f"{method}{variant}")
        torch.set_num_threads(threads)
        for cell, before, after in paired_cells(run, fresh_run(run, variant, n, seed)):
            move = abs(after.value - before.value) * math.sqrt(before.n / REFERENCE_IMAGES)
            move /= max(before.value, 1) if cell.metric.name == "gradients" else 1
            largest[tolerance_class(cell, run)] = max(largest[tolerance_class(cell, run)], move)
    tolerances = {name: round(MARGIN * move, 4) for name, move in sorted(largest.items())}
    write_json(results.ROOT / "tolerances.json", {"n": REFERENCE_IMAGES, "tolerances": tolerances})


if __name__ == "__main__":
    main()
