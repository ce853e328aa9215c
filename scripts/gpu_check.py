"""Check and time the GPU path, in a few minutes and with no download. Exits 1 if a check fails.

Without a GPU it runs at a token size, which shows only that the script works.
"""

import sys
import tempfile
from collections.abc import Iterator
from contextlib import chdir
from dataclasses import replace
from typing import Any

import torch
from baseline import Baseline
from timing import prepared, show, timed

from oodarena import evaluate, train, verify
from oodarena.attacks.apgd import apgd
from oodarena.attacks.losses import log_probability, open_targets
from oodarena.attacks.paper import APGD_STEPS
from oodarena.base.hardware import choose_device
from oodarena.data.sources import load_images
from oodarena.run.request import Request
from oodarena.stats.metrics import auc

ON_GPU = choose_device(None).type != "cpu"
Row = dict[str, Any]


def row(check: str, value: float, passed: bool) -> Row:
    return {"Check": check, "Value": value, "Passed": passed}


def agreement() -> Iterator[Row]:
    def run(device: str | None) -> Any:
        return evaluate("acet", attacks="race,pgd", n=128 if ON_GPU else 4, device=device, out=f"on-{device}")

    here, on_cpu = run(None), run("cpu")
    for attack, allowed in (("clean", 0.01), ("worst", 0.3)):
        cell = f"metric == 'auc' and ood_set == 'mixed' and attack == '{attack}'"
        gap = here.query(cell)["value"].item() - on_cpu.query(cell)["value"].item()
        yield row(f"{attack} AUC, less the CPU's", gap, abs(gap) <= allowed)
    failed = int((~verify(here, device="cpu")["passed"]).sum())
    yield row("checks that verify fails on the CPU", failed, not failed)


def speed() -> Iterator[Row]:
    images = load_images("fashion-train", "", "3x32x32")[: None if ON_GPU else 4]
    schedule = {"epochs": 2, "batch_size": 128} if ON_GPU else {"epochs": 1, "batch_size": 4}
    data = {"id_train": (images.levels(), images.labels), "outliers": "smooth-noise"}
    weights, seconds = timed(lambda: train("acet", preset="paper", **data, **schedule))
    yield row("seconds to train WRN-40-4 briefly", seconds, weights.is_file())

    ids = "fashion-test" if ON_GPU else data["id_train"]
    search, id_scores = prepared(Request(checkpoint=weights, id=ids, ood="mnist-digits", n=512 if ON_GPU else 1))
    threat, points, plain = search.threat, search.images, search.objective.detector
    targets, start = open_targets(points), threat.random_start(points, threat.noise_for(points, search.seeds))
    search.objective.slope(points, targets)
    theirs, baseline_seconds = timed(lambda: Baseline(search).apgd(log_probability, targets))
    for name, detector in {"eager": plain, **({"compiled": torch.compile(plain)} if ON_GPU else {})}.items():
        reduced = torch.autocast(points.device.type, torch.bfloat16, ON_GPU)(detector)
        objective = replace(search.objective, detector=reduced, loss=log_probability)
        objective.slope(points, targets)
        found, seconds = timed(lambda o=objective: apgd(o, threat, points, targets, start, APGD_STEPS))
        ours = search.objective.score(found.images)
        gap = auc(id_scores, ours.cpu().numpy()) - auc(id_scores, theirs.cpu().numpy())
        ratio = baseline_seconds / seconds
        yield row(f"{name}: AUC, less pyautoattack's", gap, gap <= 0.5)
        yield row(f"{name}: gradients a second, over pyautoattack's", ratio, ratio >= (2 if name == "compiled" else 1))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        rows = [*agreement(), *speed()]
    show("The GPU path", rows)
    sys.exit(0 if all(each["Passed"] for each in rows) else 1)
