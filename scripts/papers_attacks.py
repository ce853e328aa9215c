"""Each paper's own attack beside ours, on the shipped weights, and what making the corruptions costs."""

import tempfile
import time
from contextlib import chdir
from functools import partial
from pathlib import Path

import torch
from tabulate import tabulate

from oodarena import evaluate, results
from oodarena.attacks.corruptions import ORIGINS
from oodarena.attacks.corruptions.applying import corrupted
from oodarena.attacks.losses import open_targets, own_score
from oodarena.attacks.objective import Objective
from oodarena.attacks.pgd import pgd
from oodarena.detectors.methods import METHODS
from oodarena.detectors.networks.build import build_network
from oodarena.extend import Output
from oodarena.stats.metrics import auc
from oodarena.store.formats import read_run
from oodarena.store.record import ADVERSARIAL_FILE, MIXED, WORST

SUITES, MANY_IMAGES, IMAGES = ("fashion", "cifar10-lite"), 64, 16


def away_from_uniform(output: Output, targets: torch.Tensor) -> torch.Tensor:
    return output.logits.logsumexp(1) - output.logits.mean(1)


def plain_pgd(search, steps, loss):
    """From a random start, in steps of an eighth of the radius."""
    threat, images = search.threat, search.images
    start = threat.random_start(images, threat.noise_for(images, search.seeds))
    objective = Objective(search.objective.detector, loss, meter=search.objective.meter)
    return pgd(objective, threat, images, open_targets(images), start, steps, threat.eps / 8).images


OWN_ATTACKS = {
    "atom": ("PGD-40 on the score", partial(plain_pgd, steps=40, loss=own_score)),
    "halo": ("PGD-40 on U", partial(plain_pgd, steps=40, loss=away_from_uniform)),
    "atd": ("PGD-100 on the score", partial(plain_pgd, steps=100, loss=own_score)),
}


def measured(method, suite, **options):
    (folder,) = evaluate(method, suite=suite, precision="float32", certify=False, quiet=True, **options).attrs["runs"]
    return read_run(Path(folder))


def published(method, suite, variant="", n=None):
    run = read_run(results.RUNS / suite / f"{method}{variant}")
    run.groups |= {name: group.take(slice(n)) for name, group in run.ood.items()}
    return run


def figure(run, attack=WORST):
    return auc(run.id_scores, run.pooled(MIXED).column(attack)["score"])


def beside_race():
    for suite in SUITES:
        for method, (name, attack) in OWN_ATTACKS.items():
            theirs = figure(measured(method, suite, attacks=[attack], n=MANY_IMAGES))
            ours = figure(published(method, suite, n=MANY_IMAGES), "race")
            yield suite, method, name, theirs, ours, theirs - ours


def beside_atoms_procedure():
    """ATOM attacks only the corruption that is worst before the attack."""
    for suite in SUITES:
        for method in METHODS:
            winners = measured(method, suite, threat="corruption", n=IMAGES)
            ood = {name: winners.images(ADVERSARIAL_FILE, name, slice(None)) for name in winners.ood}
            theirs = figure(measured(method, suite, ood=ood, attacks=[OWN_ATTACKS["atom"][1]], force=True))
            ours = published(method, suite, "-compositional", IMAGES)
            spent = ours.pooled(MIXED).column(WORST)["gradients"].mean()
            in_ball = published(method, suite, "-attack-id", IMAGES).pooled(MIXED).column(WORST)["gradients"].mean()
            yield suite, method, theirs, figure(ours), spent, spent / in_ball


@torch.no_grad()
def share_of_scoring():
    images, network = torch.rand(8, 3, 32, 32), build_network("wrn-40-4", (3, 32, 32), 10).eval()
    began = time.process_time()
    batches = [corrupted(images, range(len(images)), origin) for origin in range(len(ORIGINS))]
    making = time.process_time() - began
    for batch in batches:
        network(batch)
    return making / (time.process_time() - began - making)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as work, chdir(work):
        titles = ["Suite", "Detector", "Its paper's attack", "AUC", "race", "Hidden"]
        print(tabulate(beside_race(), titles, "pipe", floatfmt=".1f"), end="\n\n")
        titles = ["Suite", "Detector", "ATOM's procedure", "compositional", "Gradients", "Times those of ball"]
        print(tabulate(beside_atoms_procedure(), titles, "pipe", floatfmt=".1f"), end="\n\n")
    print(f"Making the corruptions takes {share_of_scoring():.1%} of the time of scoring them with WRN-40-4.")
