"""Each feature through the command line and through Python, at a usual size and at ten times that.

Usage: python scripts/speed_commands.py [TABLE...]
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import chdir
from pathlib import Path
from typing import Any

import timm
import torch
from huggingface_hub.constants import HF_HOME
from PIL import Image
from timing import crops, show, timed
from torchvision.datasets import ImageFolder

import oodarena

Row = dict[str, Any]
PEAK_MEMORY = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL);"
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)
"""Run from a small process, since a child's peak starts at its parent's size."""
RESNET = "resnet18.a1_in1k"
FEATURES: dict[str, dict[str, Any]] = {
    "--attacks fast": {"attacks": "fast"},
    "--quantize": {"attacks": "fast", "quantize": True},
    "--attack-id": {"attacks": "fast", "attack_id": True},
    "--score knn": {"attacks": "fast", "score": "knn", "force": True},
    "--certify --eps 8/255": {"attacks": "fast", "certify": True, "eps": "8/255"},
    "--threat corruption": {"threat": "corruption"},
    "--threat compositional": {"attacks": "fast", "threat": "compositional"},
}


def command(line: str) -> Row:
    arguments = [sys.executable, "-S", "-c", PEAK_MEMORY, sys.executable, "-m", "oodarena", *line.split()]
    peak, seconds = timed(lambda: subprocess.check_output(arguments))
    return {"Seconds": round(seconds, 1), "MB": int(peak) >> 10}


def scaled(job: str, usual: dict[str, Any], tenfold: dict[str, Any]) -> Row:
    def line(options: dict[str, Any]) -> str:
        flags = (f"--{key.replace('_', '-')}" + f"={value}" * (value is not True) for key, value in options.items())
        return f"run -q --out {tempfile.mkdtemp(dir='.')} {' '.join(flags)}".replace("--n=", "-n ")

    _, seconds = timed(lambda: oodarena.evaluate(**usual, out=tempfile.mkdtemp(dir="."), quiet=True))
    larger = {f"{name} at 10×": value for name, value in command(line(tenfold)).items()}
    return {"Run": job, "From Python": round(seconds, 1), **command(line(usual)), **larger}


def photographs(folder: str, scene: int, count: int) -> str:
    Path(folder, "all").mkdir(parents=True)
    for number, crop in enumerate(crops(scene, count, 375)):
        Image.fromarray(crop).save(f"{folder}/all/{number}.jpg")
    return folder


def commands() -> Iterator[Row]:
    for line in ("--help", "compare", "compare -o report.html"):
        yield {"Command": line, **command(line)}
    radii = [round(0.01 * step, 2) for step in range(1, 11)]
    Path("sweep.toml").write_text(
        f'detector = {["oe", "ssl", "acet", "atom", "ours"]}\neps = {radii}\nattacks = "fast"\nn = 4\n'
    )
    for name, line in (
        ("run --detector ours", "run --detector ours -q"),
        ("sweep of 50 small cells", "sweep sweep.toml -q"),
    ):
        yield {"Command": name, **command(line)}
        yield {"Command": "the same again", **command(line)}
    for line in ("verify runs/fashion/ours", "run --detector acet --attacks fast --time-limit 20s"):
        yield {"Command": line, **command(line)}


def features() -> Iterator[Row]:
    for name, options in FEATURES.items():
        usual, tenfold = ({"detector": "atom", "sets": "mnist", "n": n} | options for n in (16, 160))
        yield scaled(name, usual, tenfold)
    usual, tenfold = (
        {"arch": f"timm:{RESNET}", "eps": "2/255", "force": True}
        | {"id": photographs(f"id{times}", 0, 64 * times), "ood": photographs(f"ood{times}", 1, 2 * times)}
        for times in (1, 10)
    )
    yield scaled("ResNet-18 on JPEG files", usual, tenfold)


@torch.no_grad()
def clean_scoring() -> Iterator[Row]:
    folder, others = photographs("many", 0, 600), photographs("few", 1, 4)

    def plain_loop() -> None:
        model = timm.create_model(RESNET, pretrained=True).eval()
        transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
        for images, _ in torch.utils.data.DataLoader(ImageFolder(folder, transform), 32):
            model(images)

    options = {"id": folder, "ood": others, "attacks": "none", "force": True, "quiet": True}
    yield {"600 JPEG files": "A DataLoader loop", "Seconds": timed(plain_loop)[1]}
    yield {
        "600 JPEG files": "evaluate",
        "Seconds": timed(lambda: oodarena.evaluate(arch=f"timm:{RESNET}", **options))[1],
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as work, chdir(work):
        os.environ |= {"XDG_CACHE_HOME": work, "HF_HOME": HF_HOME}
        for table in (commands, features, clean_scoring):
            if table.__name__ in sys.argv or not sys.argv[1:]:
                show(table.__name__, table())
