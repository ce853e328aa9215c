"""Scores that need only the logits. All but `msp` and `reject` read the K real classes alone."""

import torch
from torch import Tensor
from torch.nn import functional as F

from oodarena.attacks.losses import open_targets, split_logits
from oodarena.detectors.classifier import Classifier, Scorer
from oodarena.detectors.expect import expect
from oodarena.detectors.precision import precise


def msp_log_odds(logits: Tensor, classes: int) -> Tensor:
    """log((1 - MSP) / MSP)."""
    top, others = split_logits(logits, classes, open_targets(logits))
    return others.logsumexp(1) - top


def reject_log_odds(logits: Tensor, classes: int) -> Tensor:
    """log(R / (1 - R))."""
    return logits[:, classes:].logsumexp(1) - logits[:, :classes].logsumexp(1)


def msp(model: Classifier) -> Scorer:
    return lambda seen: msp_log_odds(seen.logits, model.classes)


def reject(model: Classifier) -> Scorer:
    outputs = model.logits(model.sample).shape[1]
    expect(outputs > model.classes, f"the score reject needs reject classes, and all {outputs} outputs are real ones")
    return lambda seen: reject_log_odds(seen.logits, model.classes)


def max_logit(model: Classifier) -> Scorer:
    return lambda seen: -seen.logits[:, : model.classes].amax(1)


def energy(model: Classifier, temperature: float = 1) -> Scorer:
    expect(temperature > 0, "energy: the temperature must be above 0")
    return lambda seen: -temperature * (seen.logits[:, : model.classes] / temperature).logsumexp(1)


def _log_probabilities(logits: Tensor) -> tuple[Tensor, Tensor]:
    """log p and log(1 - p), exact also where the top p rounds to 1."""
    logits = precise(logits)
    odds, top = msp_log_odds(logits, logits.shape[1])[:, None], logits.argmax(1, keepdim=True)
    log_p = logits.log_softmax(1).scatter(1, top, F.logsigmoid(-odds))
    log_rest = torch.log1p(-log_p.scatter(1, top, -1.0).exp()).scatter(1, top, F.logsigmoid(odds))
    return log_p, log_rest


def entropy(model: Classifier) -> Scorer:
    def score(logits: Tensor) -> Tensor:
        log_p, _ = _log_probabilities(logits)
        return -(log_p.exp() * log_p).sum(1)

    return lambda seen: score(seen.logits[:, : model.classes])


def gen(model: Classifier, gamma: float = 0.1, top: float = 0) -> Scorer:
    """Over the `top` likeliest classes, the paper's M, or over all if that is 0."""
    expect(top == int(top), "gen: top must be a whole number")

    def score(logits: Tensor) -> Tensor:
        log_p, log_rest = _log_probabilities(logits)
        terms = (gamma * (log_p + log_rest)).exp()
        return (terms.gather(1, logits.topk(int(top)).indices) if 0 < top < model.classes else terms).mean(1)

    return lambda seen: score(seen.logits[:, : model.classes])
