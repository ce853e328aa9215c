"""race beside the paper's battery on pyautoattack, on the same images in one process.

Usage: python scripts/speed_race.py [CASE...]
"""

import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

import torch
from baseline import Baseline
from timing import crops, prepared, show, timed
from torch import Tensor

from oodarena.attacks.race.schedule import race
from oodarena.attacks.search import Search
from oodarena.base.hardware import has_native_bfloat16
from oodarena.run.request import Request
from oodarena.stats.metrics import auc

RACE_TURNS = 2


def pretrained(arch: str, n: int) -> Request:
    return Request(arch=arch, id=crops(0, 64, 224), ood=crops(1, n, 224), eps="0.25/255", resize=224, force=True)


CASES: dict[str, Callable[[], Request]] = {
    "fashion/ours": lambda: Request("ours", n=64),
    "cifar10-lite/atom": lambda: Request("atom", suite="cifar10-lite", n=21),
    "resnet-18": lambda: pretrained("timm:resnet18.a1_in1k", 1),
    "vit-tiny": lambda: pretrained("timm:vit_tiny_patch16_224.augreg_in21k_ft_in1k", 1),
}


def compared(case: str) -> Iterator[dict[str, Any]]:
    search, id_scores = prepared(CASES[case]())
    meter, clean = search.objective.meter, search.objective.score(search.images)

    def row(attack: str, scores: Callable[[Search], Iterable[Tensor]], reduced: bool, turns: int) -> dict[str, Any]:
        before, posed = meter.gradients, replace(search, objective=replace(search.objective, reduced=reduced))
        timings = [timed(lambda: torch.stack([clean, *scores(posed)]).amin(0)) for _ in range(turns)]
        worst, spent = timings[0][0].cpu().numpy(), (meter.gradients - before) / turns
        figures = {"AUC": auc(id_scores, worst), "Mean score": worst.mean(), "Gradients": round(spent / len(worst))}
        return {
            "Detector": case,
            "Images": len(worst),
            "Attack": attack,
            **figures,
            "Seconds": min(each[1] for each in timings),
        }

    precisions = {"float32": False} | ({"bfloat16": True} if has_native_bfloat16(clean.device) else {})
    # race goes first, and twice, to warm up the kernels and the allocator.
    races = [
        row(f"race, {name}", lambda posed: [race(posed).score], reduced, RACE_TURNS)
        for name, reduced in precisions.items()
    ]
    baseline = row("battery", lambda posed: Baseline(posed).scores(), False, 1)
    return (each | {"Times faster": baseline["Seconds"] / each["Seconds"]} for each in (baseline, *races))


if __name__ == "__main__":
    for name in sys.argv[1:] or CASES:
        show(name, compared(name))
