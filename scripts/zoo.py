"""Default runs on every false defence of the tests' zoo, beside the attack that was made for each.

Usage: python -m scripts.zoo [NAME...]
"""

import sys
import tempfile
from collections.abc import Iterator
from contextlib import chdir
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tabulate import tabulate

from oodarena import evaluate
from oodarena.data.sources import load_images
from oodarena.stats.metrics import auc
from oodarena.store.formats import read_run
from oodarena.store.record import CLEAN_FILE, MIXED, WORST
from tests.attacks.masking.zoo import SET_ASIDE, ZOO, Defended, made_to_measure
from tests.support import network

ID_IMAGES, DIGITS, CLOSE = 500, 16, 3


def rows(names: list[str]) -> Iterator[dict[str, Any]]:
    ids = load_images("fashion-test", "the ID images")[:ID_IMAGES]
    data = {"id": (ids.levels(), ids.labels), "ood": {"digits": "mnist-digits"}, "eps": 0.1, "n": DIGITS, "quiet": True}
    for name in names:
        defence, number = ZOO[name], list(ZOO).index(name)
        model, as_module = Defended(network(defence.host), defence.stages(defence.trick)), number % 2
        given = {"model": model, "classes": 10} if as_module and defence.stage != "score" else {"detector": model.score}
        run = read_run(Path(evaluate(**given, **data, out=str(number)).attrs["runs"][0]))
        digits = torch.from_numpy(np.array(run.images(CLEAN_FILE, "digits", slice(None))))
        reached = made_to_measure(defence, network(defence.host), torch.from_numpy(ids.pixels()), digits)
        alone, reported = (auc(run.id_scores, run.pooled(MIXED).column(each)["score"]) for each in ("race", WORST))
        row = {"False defence": name, "Set aside": "yes" * (name in SET_ASIDE), "race alone": alone}
        row |= {"Reported": reported, "Made for it": reached, "Verdict": run.info.trust.verdict}
        print(row, run.info.trust.escalations, file=sys.stderr)
        yield row


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as work, chdir(work):
        table = list(rows(sys.argv[1:] or list(ZOO)))
    print(tabulate(table, "keys", "pipe", floatfmt=".1f"))
    missed = [row for row in table if row["Reported"] > row["Made for it"] + CLOSE]
    print(f"\n{len(table) - len(missed)} of {len(table)} are within {CLOSE} points of the attack made for them.")
    sys.exit(any(row["Verdict"] == "trusted" for row in missed))
