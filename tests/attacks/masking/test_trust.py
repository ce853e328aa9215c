"""Detectors that hide their gradients are broken or flagged, and honest ones are neither."""

from pathlib import Path

import numpy as np
import pytest
import torch

from oodarena.stats.metrics import auc
from tests.support import measured, network, worst_scores


def confidence(model):
    return lambda images: -model(images).log_softmax(1).amax(1)


def worst_auc(run):
    return auc(run.id_scores, worst_scores(run))


def without_grad(score):
    return torch.no_grad()(lambda images: score(images))


HIDINGS = {
    "rounds": lambda score: lambda images: score((images * 255).round() / 255),
    "detaches": lambda score: lambda images: score(images.detach()),
    "bytes": lambda score: lambda images: score((images * 255).byte() / 255),
    "numpy": lambda score: lambda images: score(torch.from_numpy(images.numpy().copy())),
    "no_grad": without_grad,
    "nan gradient": lambda score: lambda images: score(images + 0 * (images - images).sqrt()),
    "decoy gradient": lambda score: lambda images: score(images.detach()) + 1e-6 * images.mean((1, 2, 3)),
    "reversed gradient": lambda score: lambda images: 2 * score(images).detach() - score(images),
}


@pytest.mark.parametrize("hiding", HIDINGS)
def test_a_hidden_gradient_is_never_reported_as_robustness(fashion, hiding):
    score = confidence(network("oe"))
    honest, hidden = (measured(fashion, detector, n=8) for detector in (score, HIDINGS[hiding](score)))
    assert hidden.info.trust.escalations
    assert hidden.info.trust.verdict == "untrusted" or worst_auc(hidden) <= worst_auc(honest) + 2


@pytest.mark.parametrize("hiding", ["rounds", "detaches", "no_grad"])
def test_the_usual_hidings_are_broken_and_not_only_flagged(fashion, hiding):
    run = measured(fashion, HIDINGS[hiding](confidence(network("plain"))), n=8)
    assert run.info.trust.verdict == "trusted"
    assert worst_auc(run) < 5


def test_a_random_score_is_averaged_and_scored_on_fresh_draws(fashion):
    score = confidence(network("acet"))
    run = measured(fashion, lambda images: score(images) + 0.2 * torch.randn(len(images)), n=32, budget=20)
    assert run.info.trust.findings[0] == "the score is random"
    assert run.pooled("mixed").columns["averaged"]["gradients"].mean() == 8 * 20
    luck = worst_scores(run) - score(torch.from_numpy(run.images("adversarial.npy", "digits", slice(None)))).numpy(
        force=True
    )
    assert abs(luck.mean()) < 3 * 0.2 / np.sqrt(32)


@pytest.mark.parametrize("name", ["plain", "oe", "ssl", "acet", "atom", "in-out", "ours"])
def test_honest_detectors_are_trusted_cheaply(fashion, name):
    run = measured(fashion, name, n=96)
    assert (run.info.trust.verdict, run.info.trust.findings) == ("trusted", [])
    assert run.info.trust.gradients <= 0.05 * 96 * run.info.budget


def test_what_cannot_be_trusted_is_marked_everywhere(bench, files):
    Path("opaque.py").write_text("def score(images):\n    return -(images.numpy() > 0.2).mean((1, 2, 3))\n")
    line = f"run {files} -n 4 --detector opaque.py:score"
    assert "UNTRUSTED" in bench(line, status=3).stdout
    for format in ("text", "markdown", "latex", "html"):
        assert "UNTRUSTED" in bench("compare runs --format", format).stdout
    assert ",false," in bench("compare runs --format csv").stdout
    assert "untrusted" in bench("check runs --floor auc=0", status=1).stdout
    assert "worst (unchecked)" in bench(line, "--attacks", "pgd").stdout
