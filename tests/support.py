"""Models, searches and runs with known answers."""

import io
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from scipy.special import expit
from torch import nn

from oodarena import evaluate, results
from oodarena.attacks.losses import Output
from oodarena.attacks.objective import Objective
from oodarena.attacks.search import Search
from oodarena.attacks.threats import ball
from oodarena.detectors.scores.logit import msp_log_odds
from oodarena.loading.checkpoints import network_from, read_checkpoint
from oodarena.store.folder import finish
from oodarena.store.formats import read_run
from oodarena.store.record import ID_GROUPS, Group, Run, RunInfo, Trust

ROOT = Path(__file__).parents[1]
BENCH = [sys.executable, "-m", "oodarena"]
TWO_WORKERS = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
TWO_WORKERS += ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]


def shipped(name):
    return results.WEIGHTS / "fashion" / f"{name}.safetensors"


def network(name):
    return network_from("tiny", (1, 28, 28), read_checkpoint(shipped(name))[0], shipped(name)).eval()


def pixels(images):
    return torch.from_numpy(images).reshape(-1, 1, 28, 28) / 255


def random_images(count, seed=0, shape=(3, 6, 6)):
    return torch.rand(count, *shape, generator=torch.Generator().manual_seed(seed))


def random_network(outputs, seed=0, hidden=16):
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        layers = (
            [nn.Linear(108, hidden), nn.ReLU(), nn.Linear(hidden, outputs)] if hidden else [nn.Linear(108, outputs)]
        )
        return nn.Sequential(nn.Flatten(), *layers).requires_grad_(False)


def by_msp(model, classes=None):
    def detector(images):
        logits = model(images)
        return Output(msp_log_odds(logits, classes or logits.shape[1]), logits, classes or logits.shape[1])

    return detector


def search_for(detector, images, norm="linf", eps=0.05, **options):
    return Search(Objective(detector), ball(norm, eps), images, list(range(len(images))), **options)


def measured(fashion, detector=None, **options):
    """A run on the small cut of the embedded suite."""
    defaults = {"id": fashion["id"], "ood": {"digits": fashion["ood"]}, "eps": 0.1, "n": 16, "quiet": True}
    return read_run(Path(evaluate(detector, **defaults | options).attrs["runs"][-1]))


def worst_scores(run):
    return run.pooled("mixed").column("worst")["score"]


def figure(table, metric="auc", attack="worst", ood_set="mixed"):
    """One value of a long table, given as a data frame or as CSV."""
    frame = pd.read_csv(io.StringIO(table)) if isinstance(table, str) else table
    return frame.query("metric == @metric and attack == @attack and ood_set == @ood_set")["value"].item()


def invented_run(id_scores, sets, label="invented", correct=None, folder=None, **changes):
    """A run from given scores. `sets` maps each OOD set to each attack's scores."""

    def column(scores):
        scores = np.asarray(scores, np.float32)
        return {"score": scores, "msp": expit(-scores), "gradients": np.ones_like(scores)}

    groups = {
        name: Group(
            np.arange(len(columns["clean"]), dtype=np.uint64),
            {key: column(columns[key]) for key in columns},
            is_ood=name not in ID_GROUPS,
        )
        for name, columns in {"id": {"clean": id_scores}, **sets}.items()
    }
    if correct is not None:
        groups["id"].columns["clean"] |= {"correct": correct, "labelled": np.ones_like(correct)}
    attacks = [attack for attack in next(iter(sets.values())) if attack != "clean"]
    described = {name: {"n": len(group.hashes), "fingerprint": name} for name, group in groups.items()}
    about = {"score": "msp", "suite": "custom", "norm": "linf", "eps": 8 / 255, "attacks": attacks, "budget": 90}
    about |= {"seed": 0, "shape": [1, 1, 1], "classes": 10, "sets": described, "fingerprints": {"weights": label}}
    about |= {"attack_versions": dict.fromkeys(attacks, "1"), "lineage": label}
    info = RunInfo(**{"detector": label, "label": label, "probe": [], "trust": Trust("trusted"), **about, **changes})
    if folder is None:
        return Run(info, groups, Path(label))
    blank = [np.zeros(sum(len(group.hashes) for name, group in groups.items() if name != "id"))]
    return finish(Path(folder), info, groups, {"clean.npy": blank, "adversarial.npy": blank})


def normal_run(label, shift, n=200, seed=0, **options):
    """Normal scores, with the attacked OOD images `shift` above the ID ones."""
    random = np.random.default_rng(seed)
    id_scores, ood_scores = random.normal(size=1000), random.normal(shift, size=n)
    return invented_run(id_scores, {"far": {"clean": ood_scores + 2, "race": ood_scores}}, label, **options)
