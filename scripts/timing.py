"""What the speed scripts share."""

import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import torch

from oodarena.attacks.objective import Batcher, Objective
from oodarena.attacks.search import Search
from oodarena.attacks.threats import ball
from oodarena.base.arrays import Array
from oodarena.base.hardware import choose_device, describe_device, fitting_batch_size
from oodarena.run.inputs import detector_choice, load_inputs, open_detectors, resolve_suite
from oodarena.run.referee import landmarks
from oodarena.run.request import Request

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


def prepared(request: Request) -> tuple[Search, Array]:
    """A search over the request's pooled OOD images, and the sorted ID scores."""
    suite, device = resolve_suite(request), choose_device(request.device)
    inputs, (norm, (eps,)) = load_inputs(request, suite, True), request.threats(suite)
    (detector,) = open_detectors(detector_choice(request), inputs, device, True, ExitStack())
    objective = Objective(detector.forward, batcher=Batcher(fitting_batch_size(detector.bytes_per_image, device)))
    id_scores = np.sort(objective.score(torch.from_numpy(inputs.id.pixels()).to(device)).cpu().numpy())
    pixels = np.concatenate([images[: request.sample_size(suite)].pixels() for images in inputs.ood.values()])
    search = Search(objective, ball(norm, eps), torch.from_numpy(pixels).to(device), list(range(len(pixels))))
    enough, spread = landmarks(id_scores, detector.score)
    return replace(search, enough=enough, spread=spread), id_scores
