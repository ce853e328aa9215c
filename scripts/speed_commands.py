"""Every command and the Python interface, at a usual size and at ten times that."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import chdir
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from timing import show, timed

import oodarena
from oodarena import results
from oodarena.data.sources import load_images
from oodarena.detectors.networks.build import build_network
from oodarena.detectors.scores import SCORES
from oodarena.store.folder import finish
from oodarena.store.formats import read_run
from oodarena.store.record import ADVERSARIAL_FILE, CLEAN_FILE, ID

Row = dict[str, Any]
PEAK_MEMORY = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL);"
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)
"""Run from a small process, since a child's peak starts at its parent's size."""


def command(line: str) -> tuple[float, int]:
    """Seconds, and peak memory in MB."""
    arguments = [sys.executable, "-S", "-c", PEAK_MEMORY, sys.executable, "-m", "oodarena", *line.split()]
    peak, seconds = timed(lambda: subprocess.check_output(arguments))
    return round(seconds, 2), int(peak) >> 10


def scaled(job: str, usual: str, tenfold: str = "") -> Row:
    figures = [*command(usual), *(command(tenfold) if tenfold else ("", ""))]
    return {"Command": job, **dict(zip(("Seconds", "MB", "Seconds at 10×", "MB at 10×"), figures, strict=True))}


def saved_images(name: str, count: int, side: int = 32) -> np.ndarray:
    images = np.random.default_rng([*name.encode()]).integers(256, size=(count, side, side, 3), dtype=np.uint8)
    np.savez(f"{name}.npz", images=images, labels=np.arange(count) % 10)
    return images


def own_model(side: int, classes: int, ids: int, oods: int, options: str = "") -> Row:
    torch.save(build_network("small", (3, side, side), classes).state_dict(), "net.pt")
    for times in (1, 10):
        np.save(f"id{times}.npy", saved_images(f"id{times}", ids * times, side))
        saved_images(f"ood{times}", oods * times, side)
    line = f"run -q --force --overwrite -n all --checkpoint net.pt --arch small --classes {classes} {options}"
    lines = (f"{line} --id id{times}.npy --ood ood{times}.npz --out own{times}" for times in (1, 10))
    return scaled(f"{f'run {options}'.strip()}: {side}×{side}, K = {classes}, {ids} ID, {oods} OOD", *lines)


def many_runs(count: int, images: int) -> None:
    """Copies of a published run, with its OOD images drawn again and again."""
    run, random = read_run(results.RUNS / "fashion" / "ours"), np.random.default_rng(0)
    for index in range(count):
        groups = {
            name: group if name == ID else group.take(random.integers(128, size=images // 3))
            for name, group in run.groups.items()
        }
        sets = {name: entry | {"n": len(groups[name].hashes)} for name, entry in run.info.sets.items()}
        info = replace(run.info, label=f"copy{index}", family=None, sets=sets, shape=[0])
        finish(Path(f"many{count}/{index}"), info, groups, {CLEAN_FILE: [], ADVERSARIAL_FILE: []})


def commands() -> Iterator[Row]:
    yield from (scaled(line, line) for line in ("--help", "list", "compare", "compare --format html"))
    for count in (5, 50):
        many_runs(count, 50_000)
    yield scaled("compare: 5 runs of 50,000 images", "compare many5", "compare many50")
    yield own_model(224, 1000, 100, 4)
    yield own_model(32, 1000, 2000, 32, "--norm l2 --eps 0.5")
    yield own_model(32, 10, 2000, 32)
    yield scaled("verify, on that run", "verify own1", "verify own10")
    yield scaled("check, on that run", "check own1 --against own1", "check own10 --against own10")
    line = (
        "train -q --detector ours --size 32 --epochs 1 --id-only-epochs 0 --outliers ood10.npz --overwrite --id-train"
    )
    saved_images("train1", 192)
    saved_images("train10", 1920)
    yield scaled("train: ours, 192 images", f"{line} train1.npz", f"{line} train10.npz")


def reading() -> Iterator[Row]:
    for side, count in ((32, 1000), (224, 50)):
        seconds: dict[str, list[float]] = {}
        for total in (count, 10 * count):
            images = saved_images(name := f"read{side}-{total}", total, side)
            np.save(name, images)
            Path(name).mkdir()
            for index, image in enumerate(images):
                Image.fromarray(image).save(f"{name}/{index}.jpg")
            Path(f"{name}.txt").write_text("".join(f"{name}/{index}.jpg 0\n" for index in range(total)))
            tensor = torch.from_numpy(images) / 255
            sources = {"npy": f"{name}.npy", "npz": f"{name}.npz", "JPEG folder": name, "list": f"{name}.txt"}
            for kind, source in (
                sources | {"tensor": tensor, "data set": torch.utils.data.TensorDataset(tensor)}
            ).items():
                seconds.setdefault(kind, []).append(timed(lambda source=source: load_images(source, "", quiet=True))[1])
        for kind, (usual, tenfold) in seconds.items():
            yield {"Images": f"{count} of {side}×{side}", "Source": kind, "Seconds": usual, "Seconds at 10×": tenfold}


def scores() -> Iterator[Row]:
    def seconds(score: str, n: int) -> float:
        options = {"sets": "mnist", "attacks": "fast", "force": True, "quiet": True}
        return timed(lambda: oodarena.evaluate("atom", score=score, n=n, **options))[1]

    for score in SCORES:
        yield {"Score": score, "Seconds": seconds(score, 16), "Seconds at 10×": seconds(score, 160)}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        os.environ["XDG_CACHE_HOME"] = folder
        show("Commands, with start-up", commands())
        show("Reading images from Python", reading())
        show("evaluate with race on fashion's atom, 16 OOD images", scores())
