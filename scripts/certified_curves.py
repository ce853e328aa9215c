"""The certified floor beside the attacked AUC, against the radius, for detectors not trained for it; and its cost."""

import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from tabulate import tabulate

from oodarena import evaluate, results
from oodarena.attacks.losses import Output
from oodarena.attacks.threats import ball
from oodarena.detectors.bounds.detector import graph_of
from oodarena.detectors.bounds.intervals import Intervals
from oodarena.detectors.networks.build import PixelInput, build_network
from oodarena.detectors.scores.logit import msp_log_odds

PINNED_WITHIN = 3
NORMAL, ADVERSARIAL = ("plain", "oe", "ssl"), ("acet", "atom", "in-out", "ours")
RADII = {
    "fashion": dict.fromkeys(NORMAL, (0.5, 1, 2, 4, 8)) | dict.fromkeys(ADVERSARIAL, (2, 4, 8, 16, 25.5)),
    "cifar10-lite": dict.fromkeys(NORMAL, (0.125, 0.25, 0.5)) | dict.fromkeys(ADVERSARIAL, (0.5, 1, 2)),
}
"""In 255ths, about where each floor gives way."""
IMAGES_A_SET = {"fashion": 8, "cifar10-lite": 2}
NETWORKS = (("tiny", 1, 28, 128), ("medium", 3, 32, 128), ("resnet-18", 3, 32, 16), ("densenet-40", 3, 32, 16))
Row = dict[str, Any]


def floor_and_attacked(suite: str, detector: str, radius: float) -> tuple[float, float]:
    options = {"n": IMAGES_A_SET[suite], "attacks": "fast", "out": f"runs/certified/{suite}/{detector}/{radius}"}
    table = evaluate(detector, suite=suite, eps=radius / 255, certify=True, quiet=True, **options)
    areas = table.query("metric == 'auc' and ood_set == 'mixed'").set_index("attack")["value"]
    return areas["certified"], areas["worst"]


def curves() -> Iterator[Row]:
    figure = Figure((10, 4), layout="constrained")
    for axes, (suite, detectors) in zip(figure.subplots(1, 2, sharey=True), RADII.items(), strict=True):
        for detector, radii in detectors.items():
            floors, attacked = zip(*(floor_and_attacked(suite, detector, radius) for radius in radii), strict=True)
            pinned = next(
                at for at in range(len(radii) + 1) if at == len(radii) or attacked[at] - floors[at] > PINNED_WITHIN
            )
            (line,) = axes.plot(radii, attacked, label=detector)
            axes.plot(radii, floors, "--", color=line.get_color())
            axes.plot(radii[:pinned][-1:], floors[:pinned][-1:], "o", color=line.get_color())
            at = max(pinned - 1, 0)
            row = {"Suite": suite, "Detector": detector, "Pinned up to": f"{radii[at]}/255" if pinned else "none"}
            yield row | {"Floor": round(floors[at], 1), "Attacked": round(attacked[at], 1)}
        ticks = sorted({radius for radii in detectors.values() for radius in radii})
        axes.set_xscale("log")
        axes.set_xticks(ticks, map("{:g}".format, ticks))
        axes.minorticks_off()
        axes.set(title=f"{suite}, {IMAGES_A_SET[suite]} images a set", xlabel="L∞ radius × 255")
    figure.axes[0].set_ylabel("AUC, %")
    styles = {"attacked": "-", "certified floor": "--"}
    keys = [Line2D([], [], color="grey", linestyle=style, label=name) for name, style in styles.items()]
    keys.append(Line2D([], [], color="grey", linestyle="", marker="o", label=f"last gap under {PINNED_WITHIN}"))
    figure.legend(handles=axes.get_legend_handles_labels()[0] + keys, loc="outside right center", frameon=False)
    figure.savefig(results.ROOT.with_name("docs") / "certified.png", dpi=110)


def least_time(function: Callable[[torch.Tensor], object], images: torch.Tensor) -> float:
    def once() -> float:
        began = time.process_time()
        function(images)
        return time.process_time() - began

    return min(sum(once() for _ in range(3)) for _ in range(3))


@torch.no_grad()
def cost(arch: str, channels: int, side: int, batch: int) -> Row:
    network = PixelInput(build_network(arch, (channels, side, side), 10), None, channels_last=True).eval()
    images = torch.rand(batch, channels, side, side, generator=torch.Generator().manual_seed(0))

    def forward(images: torch.Tensor) -> Output:
        logits = network(images)
        return Output(msp_log_odds(logits, 10), logits, 10)

    graph, one_pass = graph_of(forward, "msp", images), least_time(forward, images)
    bounds = {norm: Intervals(graph, ball(norm, 0.01), images.device).outputs for norm in ("linf", "l2")}
    return {"Network": arch} | {norm: round(least_time(each, images) / one_pass, 1) for norm, each in bounds.items()}


if __name__ == "__main__":
    tables = {"curves": curves(), "cost": (cost(*network) for network in NETWORKS)}
    for name in sys.argv[1:] or tables:
        print(tabulate(tables[name], headers="keys", tablefmt="pipe"), end="\n\n")
