"""What the suite adds to the model's own passes: in attacks, clean scoring, training and the trust checks."""

import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pytorch_ood.detector import MaxSoftmax
from timing import prepared, show, timed
from torch.nn.functional import cross_entropy

from oodarena import evaluate
from oodarena.attacks.registry import ATTACKS
from oodarena.base.hardware import choose_device
from oodarena.base.workers import Workers
from oodarena.detectors.methods import load_method
from oodarena.detectors.networks.build import build_network
from oodarena.run.request import Request
from oodarena.store.formats import read_run
from oodarena.training.batches import TrainingData
from oodarena.training.recipe import preset_recipe
from oodarena.training.trainer import Trainer

SHAPE = (3, 32, 32)
Row = dict[str, Any]


def random_bytes(count: int, seed: int = 0) -> np.ndarray:
    return np.random.default_rng(seed).integers(256, size=(count, *SHAPE), dtype=np.uint8)


def row(job: str, ours: float, against: str, theirs: float) -> Row:
    return {"Job": job, "Seconds": ours, "Against": against, "Its seconds": theirs, "Ratio": ours / theirs}


def fastest(first: Callable[[], object], second: Callable[[], object], turns: int) -> list[float]:
    """They take turns, so that both see the same machine."""
    return np.min([[timed(first)[1], timed(second)[1]] for _ in range(turns)], axis=0).tolist()


def wide_resnet(work: Path) -> dict[str, Any]:
    torch.save(build_network("wrn-40-4", SHAPE, 10).state_dict(), work / "wrn.pt")
    return {"checkpoint": work / "wrn.pt", "arch": "wrn-40-4"}


def attacks(work: Path) -> Iterator[Row]:
    search, _ = prepared(Request(**wide_resnet(work), id=random_bytes(8), ood=random_bytes(4, 1)))
    search = replace(search, enough=-np.inf, budget=20)
    points = search.images.clone().requires_grad_()

    def bare() -> None:
        for _ in range(20):
            torch.autograd.grad(search.objective.detector(points).logits.sum(), points)

    for name in ("pgd", "race"):
        ours, theirs = fastest(lambda name=name: search.run(ATTACKS[name]), bare, 2)
        yield row(f"{name}, 20 gradients, WRN-40-4", ours, "20 bare gradients", theirs)


def clean_scoring(work: Path) -> Iterator[Row]:
    images, device, options = random_bytes(264), choose_device(None), wide_resnet(work)
    table = evaluate(
        **options, id=images[:256], ood=images[256:], attacks="none", force=True, quiet=True, out=work / "c"
    )
    peer = MaxSoftmax(build_network("wrn-40-4", SHAPE, 10).eval().to(device))
    with torch.no_grad():
        _, theirs = timed(lambda: [peer(batch.to(device) / 255) for batch in torch.from_numpy(images).split(32)])
    ours = read_run(Path(table.attrs["runs"][0])).info.seconds["clean"]
    yield row("clean scores, WRN-40-4", ours, "pytorch-ood", theirs)


def training(preset: str, batch_size: int, turns: int) -> Row:
    recipe = replace(preset_recipe(preset, "cifar10", "acet", "linf", 8 / 255), batch_size=batch_size)
    device, network = choose_device(None), build_network(recipe.arch, SHAPE, 10)
    images, labels = torch.from_numpy(random_bytes(512)).to(device), torch.arange(512, device=device) % 10
    trainer = Trainer(network, load_method("acet"), recipe, TrainingData(images, labels, images), 10, Workers())
    step = trainer.step(0)
    batch, points = torch.cat([step.images, step.outliers]), step.outliers.chunk(2)[1].clone().requires_grad_()

    def bare() -> None:
        for _ in range(recipe.outlier_attack_steps):
            torch.autograd.grad(step.frozen(points).sum(), points)
        cross_entropy(step.learning(batch), labels[: len(batch)]).backward()

    ours, theirs = fastest(lambda: trainer.update(0), bare, turns)
    return row(f"ACET's training step, {recipe.arch}", ours, "its bare passes", theirs)


def trust_checks(work: Path) -> Iterator[Row]:
    for detector in ("acet", "atom"):
        info = read_run(Path(evaluate(detector, attacks="fast", quiet=True, out=work / detector).attrs["runs"][0])).info
        attacking = info.seconds["race"]
        yield row(f"race and trust checks, {detector}", attacking + info.trust.seconds, "race", attacking)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        steps = [training("small", 128, 10), training("paper", 4, 2)]
        show("Overheads", [*attacks(work), *clean_scoring(work), *steps, *trust_checks(work)])
