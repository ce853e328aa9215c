"""Scores for any classifier. Each is differentiable, and higher for OOD. Naming them imports no torch."""

from typing import NamedTuple


class Score(NamedTuple):
    function: str
    """MODULE:FUNCTION in this package. It takes a `Classifier` and settings, and returns a `Scorer`."""
    summary: str
    fitted: bool = False


SCORES = {
    "msp": Score("logit:msp", "largest softmax value of the real classes (Hendrycks and Gimpel 2017)"),
    "reject": Score("logit:reject", "softmax mass of the reject classes"),
    "max-logit": Score("logit:max_logit", "largest logit (Hendrycks et al. 2022)"),
    "energy": Score("logit:energy", "logsumexp of the logits (Liu et al. 2020)"),
    "entropy": Score("logit:entropy", "entropy of the softmax"),
    "gen": Score("logit:gen", "generalised entropy (Liu et al. 2023)"),
    "odin": Score("odin:odin", "tempered MSP after a small step on the input (Liang et al. 2018)"),
    "mahalanobis": Score("distance:mahalanobis", "distance to the nearest class mean (Lee et al. 2018)", True),
    "knn": Score("distance:knn", "distance to the k-th nearest training feature (Sun et al. 2022)", True),
    "vim": Score("distance:vim", "residual outside the principal features, with energy (Wang et al. 2022)", True),
    "react": Score("shaping:react", "energy after clipping the features (Sun et al. 2021)", True),
    "ash": Score("shaping:ash", "energy after pruning and scaling the features (Djurisic et al. 2023)"),
    "scale": Score("shaping:scale", "energy after scaling the features (Xu et al. 2024)"),
    "dice": Score("shaping:dice", "energy through a pruned last layer (Sun and Li 2022)", True),
}
PROBABILITY_SCORES = ("msp", "reject")
"""Kept as log-odds, so that they never saturate."""
