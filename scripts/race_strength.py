"""The figures in docs/race.md: race against the paper's battery, and across activations.

Usage: python scripts/race_strength.py [TABLE...]. Runs are kept in runs/strength, so it resumes.
"""

import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any
from unittest.mock import patch

import torch
from other_authors import options_for
from other_networks import CLASSES, DESIGNS, trained
from timing import prepared, show
from torch import Tensor, nn
from torch.nn import functional as F

from oodarena import evaluate, results
from oodarena.attacks.race.schedule import race
from oodarena.attacks.registry import PAPER
from oodarena.audit.regression import SAMPLE_SIZES
from oodarena.detectors.methods import METHODS
from oodarena.run.request import Request
from oodarena.stats.metrics import auc
from oodarena.store.formats import read_run
from oodarena.store.record import MIXED, Run, worst_of

SET_ASIDE = ("good", "prood", "halo", "atd", "rugged-leaky", "rugged-prelu", "mish")
"""Trained only after race's constants were fixed."""
IMAGES = 32
SPELLINGS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": F.relu,
    "leaky_relu(1e-6)": partial(F.leaky_relu, negative_slope=1e-6),
    "clamp": partial(torch.clamp, min=0),
    "maximum": lambda x: torch.maximum(x, torch.zeros_like(x)),
    "where": lambda x: torch.where(x > 0, x, 0),
    "(x + abs(x))/2": lambda x: (x + x.abs()) / 2,
}
Row = dict[str, Any]


def measured(name: str, **options: Any) -> Run:
    table = evaluate(**options, out=Path("runs/strength", name), precision="float32", quiet=True)
    return read_run(Path(table.attrs["runs"][0]))


def on_fashion(name: str, model: nn.Module) -> dict[str, Any]:
    score = "reject" if DESIGNS[name].reject_classes else "msp"
    return {"model": model, "classes": CLASSES, "score": score, "suite": "fashion", "n": IMAGES}


def cost_and_auc(run: Run, *attacks: str) -> tuple[float, float]:
    worst = worst_of([run.pooled(MIXED).columns[attack] for attack in attacks])
    return float(worst["gradients"].mean()), auc(run.id_scores, worst["score"])


def raced(request: Request) -> float:
    search, id_scores = prepared(request)
    return auc(id_scores, race(search).score.cpu().numpy())


def against_battery(name: str, run: Run) -> Row:
    (_, battery), (cost, ours) = cost_and_auc(run, *PAPER), cost_and_auc(run, "race")
    figures = {"Battery": battery, "race": ours, "Difference": ours - battery, "Gradients": round(cost)}
    return {"Detector": name, "Set aside": "yes" * (name.split("/")[-1] in SET_ASIDE), **figures}


def published() -> Iterator[Row]:
    names = [f"{suite}/{method}" for suite in SAMPLE_SIZES for method in METHODS]
    rows = [against_battery(name, read_run(results.RUNS / name)) for name in names]
    for aside in ("", "yes"):
        yield from (some := [row for row in rows if row["Set aside"] == aside])
        means = {key: fmean(row[key] for row in some) for key in ("Battery", "race", "Difference")}
        yield {
            "Detector": "mean",
            "Set aside": aside,
            **means,
            "Gradients": round(fmean(row["Gradients"] for row in some)),
        }


def trust_checks() -> Iterator[Row]:
    for suite in SAMPLE_SIZES:
        infos = [read_run(results.RUNS / suite / method).info for method in METHODS]
        shares = [
            info.trust.seconds / sum(info.seconds[part] for part in info.seconds if part not in PAPER) for info in infos
        ]
        flagged = sum(bool(info.trust.findings) for info in infos)
        yield {"Suite": suite, "Flagged": flagged, "Added time, mean %": 100 * fmean(shares), "Most": 100 * max(shares)}


def unpublished() -> Iterator[Row]:
    for name in DESIGNS:
        yield against_battery(name, measured(name, **on_fashion(name, trained(name))))
    for name in ("acet", "plain"):
        yield against_battery(f"resnet-20/{name}", measured(name, **options_for(name), n=8, attacks="standard"))


def activations() -> Iterator[Row]:
    for name in ("rugged-rejects", "max-pool", "gelu", "silu", "mish", "transformer"):
        request = Request(**on_fashion(name, trained(name)), precision="float32")
        with patch("oodarena.attacks.race.soft_backward.kink_in", lambda *_: None):
            exact = raced(request)
        yield {"Network": name, "Exact backward pass": exact, "Soft": raced(request)}


class Spelt(nn.Module):
    def __init__(self, function: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.forward = function


def spellings() -> Iterator[Row]:
    def spelt(name: str, function: Callable[[Tensor], Tensor]) -> float:
        layers = (Spelt(function) if isinstance(layer, nn.ReLU) else layer for layer in trained(name))
        return raced(Request(**on_fashion(name, nn.Sequential(*layers)), precision="float32"))

    for name in ("rugged-acet", "rugged-rejects"):
        yield {"Network": name} | {spelling: spelt(name, function) for spelling, function in SPELLINGS.items()}


def masked_gradients() -> Iterator[Row]:
    options = options_for("acet") | {"ood": ["cifar10-test", "smooth-noise"]}
    run = measured("masked", **options, n=IMAGES, attacks="race,pgd")
    for name, group in run.ood.items():
        yield {"OOD set": name, **{key: auc(run.id_scores, column["score"]) for key, column in group.columns.items()}}


if __name__ == "__main__":
    tables = (published, trust_checks, unpublished, activations, spellings, masked_gradients)
    for table in (each for each in tables if each.__name__ in sys.argv or not sys.argv[1:]):
        show(table.__name__, table())
