"""What the speed scripts share."""

import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import torch
from sklearn.datasets import load_sample_images

from oodarena.attacks.registry import ATTACKS
from oodarena.attacks.search import Search
from oodarena.base.arrays import Array
from oodarena.base.hardware import choose_device, describe_device
from oodarena.run.request import Request
from oodarena.run.session import Session
from oodarena.store.record import ID

T = TypeVar("T")


def timed(function: Callable[[], T]) -> tuple[T, float]:
    def now() -> float:
        if torch.accelerator.is_available():
            torch.accelerator.synchronize()
        return time.perf_counter()

    began = now()
    return function(), now() - began


def show(title: str, rows: Iterable[dict[str, Any]]) -> None:
    table = pd.DataFrame(rows).round(2).to_markdown(index=False)
    print(f"{title}, on {describe_device(choose_device(None))}:\n\n{table}\n", flush=True)


def crops(scene: int, count: int, side: int) -> Array:
    """Of the two photographs that scikit-learn ships."""
    whole = load_sample_images().images[scene]
    corners = np.random.default_rng(scene).integers(np.subtract(whole.shape[:2], side), size=(count, 2))
    return np.stack([whole[top : top + side, left : left + side] for top, left in corners])


def prepared(request: Request) -> tuple[Search, Array]:
    """The search that a run would give race, on all its OOD images at once, and the ID scores."""
    with Session(request.device, quiet=True) as session:
        (series,) = session.series(request)
    job = series.job(series.challenge.radii[0])
    referee = job.bench.referee
    id_column = referee.scorer.column(job.groups[ID])
    searches = [
        referee.search(name, "race", ATTACKS["race"], job.groups[name], id_column) for name in series.subject.inputs.ood
    ]
    images, seeds = torch.cat([each.images for each in searches]), [seed for each in searches for seed in each.seeds]
    return replace(searches[0], images=images, seeds=seeds), id_column["score"]
