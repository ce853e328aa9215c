"""A detector's score and MSP as a graph."""

from collections.abc import Callable
from contextlib import suppress

import torch
from torch import Tensor

from oodarena.attacks.losses import Output
from oodarena.detectors.bounds.graph import Graph, Node
from oodarena.detectors.bounds.logits import msp_log_odds, reject_log_odds
from oodarena.detectors.bounds.tracing import agree, tracing
from oodarena.detectors.bounds.units import Unboundable, Units

SCORE, MSP = "score", "msp"
"""The graph's outputs. MSP is there, as log((1 - MSP) / MSP), if the detector has logits that can be bounded."""
FROM_DIFFERENCES = ("msp", "reject")


def graph_of(forward: Callable[[Tensor], Output], score: str, sample: Tensor) -> Graph:
    """Raises `Unboundable`, naming the cause, unless the detector does the same to every image."""
    with torch.inference_mode(False), torch.no_grad():
        images = sample[torch.arange(5) % len(sample)]
        # Unlike each other, so that whatever depends on them unseen is likely to differ too.
        images[3], images[4] = 1 - images[3], images[4].flip(-1) / 2
        graph, again = (_traced(forward, score, batch.clone()) for batch in (images[:2], images[2:]))
        first, second = (each.values(images[2:]) for each in (graph, again))
    if len(first) != len(second) or not all(map(_same, first, second)):
        raise Unboundable("numbers that change from one call to the next, or that are worked out outside torch")
    return graph


def _traced(forward: Callable[[Tensor], Output], score: str, images: Tensor) -> Graph:
    with tracing(images) as units:
        output = forward(images)
    outputs: dict[str, Node] = {}
    if output.logits is not None:
        with suppress(ValueError):
            outputs[MSP] = msp_log_odds(_read(units, output.logits), output.classes)
        if score in FROM_DIFFERENCES:
            logits = _read(units, output.logits)
            node = outputs.get(MSP) if score == "msp" else reject_log_odds(logits, output.classes)
            if node and agree(node.sample, output.score):  # A user's own score may bear the same name.
                outputs[SCORE] = node
    outputs[SCORE] = outputs.get(SCORE) or _read(units, output.score)
    return Graph.of(outputs)


def _read(units: Units, tensor: Tensor) -> Node:
    try:
        return units.read(tensor)
    except Unboundable:
        raise
    except ValueError as error:
        raise Unboundable(f"an output that it works out {error}") from None


def _same(first: Tensor, second: Tensor) -> bool:
    return first.shape == second.shape and torch.allclose(first, second, rtol=1e-6, atol=0, equal_nan=True)
