"""How often race and the paper's battery reach an image's exact worst case, on ReLU networks small enough to solve."""

import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from scipy.optimize import Bounds, LinearConstraint, milp
from scipy.special import entr, logsumexp, softmax
from tabulate import tabulate
from torch import Tensor, nn
from torch.nn import functional as F

from oodarena.attacks.losses import Output
from oodarena.attacks.objective import Objective
from oodarena.attacks.registry import ATTACKS, PAPER
from oodarena.attacks.search import Search
from oodarena.attacks.threats import Linf
from oodarena.base.arrays import Array
from oodarena.base.hardware import seeded
from oodarena.data.catalogue import EMBEDDED_FOLDER
from oodarena.detectors.bounds.detector import SCORE, graph_of
from oodarena.detectors.bounds.intervals import Intervals
from oodarena.detectors.bounds.tightening import Tightening
from oodarena.detectors.detector import Forward
from oodarena.detectors.scores.logit import msp_log_odds

SOLVED_WITHIN = 1e-4
REACHED_WITHIN = 0.01
"""In the score, log((1 - MSP) / MSP)."""
CLASSES, WIDTH, EPS, IMAGES = 4, 16, 0.1, 20
INFEASIBLE = 2


class Program:
    """A dense ReLU network over an L∞ ball as a mixed-integer program (Tjeng et al. 2019).

    Its variables are the pixels, then each layer's outputs and switches, and last the score.
    """

    def __init__(self, network: nn.Sequential, image: Tensor, eps: float) -> None:
        self.layers = [
            (layer.weight.double().numpy(), layer.bias.double().numpy())
            for layer in network
            if isinstance(layer, nn.Linear)
        ]
        self.pixels = image.flatten().double().numpy()
        low, high = (self.pixels - eps).clip(0, 1), (self.pixels + eps).clip(0, 1)
        count = len(low) + 2 * sum(len(bias) for _, bias in self.layers[:-1]) + 1
        self.lows, self.highs, self.constraints = [low], [high], []
        self.is_switch, variables = np.zeros(count), np.eye(count)
        below, start = variables[: len(low)], len(low)
        for weight, bias in self.layers[:-1]:
            centre, radius = weight @ (high + low) / 2 + bias, abs(weight) @ (high - low) / 2
            low, high = (centre - radius).clip(min=0), (centre + radius).clip(min=0)
            deepest = (centre - radius).clip(max=0)
            outputs, switches = np.split(variables[start : start + 2 * len(bias)], 2)
            self.constraints += [
                LinearConstraint(outputs - weight @ below, lb=bias),
                LinearConstraint(outputs - weight @ below - deepest[:, None] * switches, ub=bias - deepest),
                LinearConstraint(outputs - high[:, None] * switches, ub=0),
            ]
            self.lows += [low, low > 0]
            self.highs += [high, high > 0]
            self.is_switch += switches.sum(0)
            below, start = outputs, start + 2 * len(bias)
        self.logit_rows, self.score_row = self.layers[-1][0] @ below, variables[-1]

    def logits(self, x: Array) -> Array:
        for weight, bias in self.layers[:-1]:
            x = (weight @ x + bias).clip(min=0)
        return self.layers[-1][0] @ x + self.layers[-1][1]

    def lowest_score(self) -> float:
        """For one class the score is convex in the logits, so tangents are added until no point can beat the best."""
        clean = self.logits(self.pixels)
        classes, best = np.eye(len(clean)), np.inf
        for target in np.argsort(-clean):
            others = np.delete(classes, target, 0)
            tangents = [*np.eye(len(others)), softmax(others @ clean)]
            while (logits := self._lowest_tangent(classes[target], others, np.array(tangents), best)) is not None:
                best = min(best, logsumexp(others @ logits) - logits[target])
                tangents.append(softmax(others @ logits))
        return float(best)

    def _lowest_tangent(self, target: Array, others: Array, tangents: Array, best: float) -> Array | None:
        slopes = tangents @ others - target
        offsets = slopes @ self.layers[-1][1] + entr(tangents).sum(1)
        solved = milp(
            self.score_row,
            integrality=self.is_switch,
            bounds=Bounds(np.hstack([*self.lows, -np.inf]), np.hstack([*self.highs, best - SOLVED_WITHIN])),
            constraints=[*self.constraints, LinearConstraint(self.score_row - slopes @ self.logit_rows, lb=offsets)],
        )
        if solved.status == INFEASIBLE:
            return None
        assert solved.success, solved.message
        return self.logits(solved.x[: len(self.pixels)])


def by_msp(network: nn.Module) -> Forward:
    def forward(images: Tensor) -> Output:
        logits = network(images)
        return Output(msp_log_odds(logits, logits.shape[1]), logits, logits.shape[1])

    return forward


def worst_cases(network: nn.Sequential, images: Tensor, eps: float, **batteries: tuple[str, ...]) -> dict[str, Array]:
    """Each image's certified bound, its exact lowest score, and the lowest that each battery finds."""
    forward, threat = by_msp(network), Linf(eps)
    tightening = Tightening(Intervals(graph_of(forward, "msp", images), threat, images.device), 1 << 16)
    # With no ID scores to pass, race takes any progress to be worth something.
    search = Search(Objective(forward), threat, images, list(range(len(images))))
    found = {
        "bound": np.array([float(tightening.outputs(image)[SCORE].lower) for image in images.split(1)]),
        "exact": np.array([Program(network, image, eps).lowest_score() for image in images]),
    }
    for name, attacks in batteries.items():
        found[name] = np.min([forward(search.run(ATTACKS[attack]).images).score.numpy() for attack in attacks], 0)
    return found


def shrunk(name: str) -> tuple[Tensor, Any]:
    stored = np.load(EMBEDDED_FOLDER / f"{name}.npz")
    return F.avg_pool2d(torch.from_numpy(stored["images"]).view(-1, 1, 28, 28) / 255, 4), stored.get("labels")


def trained(outlier_eps: float | None) -> nn.Sequential:
    """On four classes of Fashion-MNIST at 7×7. Outliers, if any, are photographs after one step of attack."""
    (images, labels), (outliers, _) = shrunk("fashion-train"), shrunk("photo-crops")
    images, labels = images[labels < CLASSES], torch.from_numpy(labels[labels < CLASSES]).long()
    with seeded(0, images.device):
        hidden = nn.Linear(49, WIDTH), nn.ReLU(), nn.Linear(WIDTH, WIDTH), nn.ReLU()
        network = nn.Sequential(nn.Flatten(), *hidden, nn.Linear(WIDTH, CLASSES))
        optimiser = torch.optim.Adam(network.parameters(), 1e-2)
        for _ in range(1000):
            rows = torch.randint(len(images), (128,))
            loss = F.cross_entropy(network(images[rows]), labels[rows])
            if outlier_eps is not None:
                some = outliers[torch.randint(len(outliers), (128,))].requires_grad_()
                (slope,) = torch.autograd.grad(-network(some).log_softmax(1).sum(), some)
                loss -= network((some.detach() + outlier_eps * slope.sign()).clamp(0, 1)).log_softmax(1).mean()
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
    return network.requires_grad_(False)


def rows(count: int) -> Iterator[dict[str, Any]]:
    digits = shrunk("mnist-digits")[0]
    digits = digits[torch.linspace(0, len(digits) - 1, count).long()]
    for name, outlier_eps in (("no outliers", None), ("clean outliers", 0), ("attacked outliers", EPS)):
        found = worst_cases(trained(outlier_eps), digits, EPS, race=("race",), battery=PAPER)
        row = {"Trained with": name}
        for attack in ("race", "battery"):
            gaps = found[attack] - found["exact"]
            assert (found["bound"] <= found["exact"]).all()
            assert (gaps >= -2 * SOLVED_WITHIN).all()
            row |= {f"{attack} reaches it": f"{(gaps <= REACHED_WITHIN).sum()} of {count}"}
            row |= {f"{attack}, mean gap": f"{gaps.clip(min=0).mean():.4f}"}
        yield row | {"Bound, mean gap": f"{(found['exact'] - found['bound']).mean():.2f}"}


if __name__ == "__main__":
    print(tabulate(rows(int(sys.argv[1]) if sys.argv[1:] else IMAGES), "keys", "pipe", disable_numparse=True))
