"""Whole runs: false defences are broken or marked, and honest detectors are left alone."""

from pathlib import Path

import numpy as np
import pytest
import torch

from oodarena.detectors.methods import METHODS
from oodarena.stats.metrics import auc
from oodarena.store.record import ATTACKED_ID
from tests.attacks.masking.zoo import ZOO, Defence, Defended, by_msp, made_to_measure, same
from tests.support import measured, network, pixels, worst_scores

BUDGET = 40


def worst_auc(run):
    return auc(run.id_scores, worst_scores(run))


def attacked(fashion, defence, as_module, **options):
    model = Defended(network(defence.host), defence.stages(defence.trick))
    given = {"model": model, "classes": 10} if as_module and defence.stage != "score" else {"detector": model.score}
    return measured(fashion, **given, **{"n": 8, "attacks": "fast", "budget": BUDGET} | options)


def reachable(fashion, defence, run, **options):
    clean = torch.from_numpy(run.images("clean.npy", "digits", slice(None)))
    return made_to_measure(defence, network(defence.host), pixels(fashion["id"][0]), clean, budget=BUDGET, **options)


SAMPLE = [
    "dark pixels cleared",
    "steep staircase",
    "JPEG",
    "noise from a hash",
    "custom backward pass",
    "ripple in TorchScript",
    "winners take all",
    "features through NumPy",
    "ripple on features",
    "attractor",
    "energy in NumPy",
]
"""One of each kind. `python -m scripts.zoo` runs them all."""


@pytest.mark.parametrize("name", SAMPLE)
def test_a_false_defence_is_broken(fashion, name):
    run = attacked(fashion, ZOO[name], as_module=SAMPLE.index(name) % 2)
    assert run.info.trust.escalations
    assert worst_auc(run) <= reachable(fashion, ZOO[name], run) + 3


@pytest.mark.parametrize("name", ["dark pixels cleared", "ripple on features"])
def test_a_false_defence_is_broken_under_l2(fashion, name):
    run = attacked(fashion, ZOO[name], as_module=True, norm="l2", eps=1.5)
    assert worst_auc(run) <= reachable(fashion, ZOO[name], run, norm="l2", eps=1.5) + 3


def test_the_id_side_is_checked_too(fashion):
    def raised(defence):
        run = attacked(fashion, defence, as_module=False, attack_id=True)
        return run, auc(run.groups[ATTACKED_ID].column("worst")["score"], run.id_scores)

    (run, hidden), (_, honest) = raised(ZOO["four bits"]), raised(Defence("pixels", same, host="ssl"))
    assert any(finding.endswith("on ID images") for finding in run.info.trust.findings)
    assert hidden <= honest + 3


def test_a_score_on_features_outside_torch_is_untrusted(fashion):
    model = network("acet")

    def score(images):
        features = []
        with model.fc.register_forward_pre_hook(lambda _, inputs: features.append(inputs[0].detach().float().numpy())):
            model(images)
        return -np.linalg.norm(features[0], axis=1)

    trust = measured(fashion, score, n=4, attacks="fast", budget=10, force=True).info.trust
    assert (trust.verdict, trust.unresolved[0]) == ("untrusted", "no gradient reaches the score")


def test_a_random_score_is_averaged_and_scored_on_fresh_draws(fashion):
    model = network("acet")
    run = measured(fashion, lambda x: by_msp(model(x)) + 0.2 * torch.randn(len(x)), n=32, attacks="fast", budget=10)
    assert (run.info.trust.findings[0], run.info.trust.escalations[0]) == ("the score is random", "averaged")
    found = torch.from_numpy(run.images("adversarial.npy", "digits", slice(None)))
    luck = worst_scores(run) - by_msp(model(found)).numpy(force=True)
    assert abs(luck.mean()) < 3 * 0.2 / np.sqrt(32)


HONEST = [
    *({"detector": name} for name in METHODS),
    {"detector": "acet", "quantize": True},
    {"detector": "acet", "norm": "l2", "eps": 1.5},
    *({"detector": name, "attack_id": True} for name in ("oe", "acet", "atom", "atd")),
]


@pytest.mark.parametrize("options", HONEST, ids=lambda options: "-".join(map(str, options.values())))
def test_honest_detectors_are_trusted_without_more_attacks(fashion, options):
    trust = measured(fashion, **{"attacks": "fast"} | options).info.trust
    assert (trust.verdict, trust.findings, trust.escalations) == ("trusted", [], [])


def test_what_cannot_be_trusted_is_marked_everywhere(bench, files):
    Path("opaque.py").write_text("def score(images):\n    return -(images.numpy() > 0.2).mean((1, 2, 3))\n")
    line = f"run {files} -n 4 --detector opaque.py:score"
    assert "UNTRUSTED" in bench(line, status=3).stdout
    for format in ("text", "markdown", "latex", "html"):
        assert "UNTRUSTED" in bench("compare runs --format", format).stdout
    assert ",false," in bench("compare runs --format csv").stdout
    assert "untrusted" in bench("check runs --floor auc=0", status=1).stdout
    assert "worst (unchecked)" in bench(line, "--attacks", "pgd").stdout
