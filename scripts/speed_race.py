"""race beside the paper's battery and one APGD run, on the same images in one process."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

import torch
from baseline import Baseline
from timing import prepared, show, timed
from torch import Tensor

from oodarena.attacks.apgd import apgd
from oodarena.attacks.losses import log_probability, open_targets
from oodarena.attacks.race.schedule import race
from oodarena.attacks.registry import ATTACKS, PAPER
from oodarena.attacks.search import Search
from oodarena.data.catalogue import cache_path
from oodarena.run.request import Request
from oodarena.stats.metrics import auc


def one_apgd(search: Search) -> list[Tensor]:
    threat, images, objective = search.threat, search.images, replace(search.objective, loss=log_probability)
    start = threat.random_start(images, threat.noise_for(images, search.seeds))
    return [apgd(objective, threat, images, open_targets(images), start, search.budget - 1).score]


CONTENDERS: dict[str, Callable[[Search], Iterable[Tensor]]] = {
    "battery on pyautoattack": lambda search: Baseline(search).scores(),
    "paper": lambda search: (search.run(ATTACKS[name]).score for name in PAPER),
    "one APGD run": one_apgd,
    "race": lambda search: [race(search).score],
}


def compared(request: Request) -> Iterator[dict[str, Any]]:
    search, id_scores = prepared(request)
    race(search)  # Warms up the kernels and the allocator.
    meter, clean, baseline_seconds = search.objective.meter, search.objective.score(search.images), 0.0
    for name, contender in CONTENDERS.items():
        before = meter.gradients
        worst, seconds = timed(lambda contender=contender: torch.stack([clean, *contender(search)]).amin(0))
        baseline_seconds = baseline_seconds or seconds
        yield {
            "Attack": name,
            "AUC": auc(id_scores, worst.cpu().numpy()),
            "Gradients": round((meter.gradients - before) / len(worst)),
            "Seconds": seconds,
            "Times faster": baseline_seconds / seconds,
        }


if __name__ == "__main__":
    show("ours on fashion, 384 images", compared(Request("ours")))
    if cache_path("cifar10-test").is_file():
        show("atom on cifar10-lite, 126 images", compared(Request("atom", suite="cifar10-lite", n=42)))
