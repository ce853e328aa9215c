"""The one interface through which every detector is run."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor, nn

from oodarena.attacks.losses import Output
from oodarena.detectors.networks.names import Normalization
from oodarena.detectors.scores.logit import msp_log_odds

Forward = Callable[[Tensor], Output]


@dataclass(frozen=True)
class Detector:
    name: str
    score: str
    forward: Forward
    """From images in [0, 1] to scores, higher for OOD, and logits if there are any."""
    clean_forward: Forward
    """The same, for images that several scores of one classifier all see."""
    classes: int
    """K, or 0 if there are no logits."""
    identity: dict[str, str]
    """Fingerprints of all that decides the scores."""
    bytes_per_image: int
    head: nn.Linear | None = None
    """The last linear layer that the forward pass calls."""
    family: str | None = None
    """Shared by weights that differ only in their training seed."""
    about: dict[str, object] = field(default_factory=dict)
    """For a leaderboard, as far as known: `network`, `parameters` and `training data`."""
    notes: list[str] = field(default_factory=list)
    taken: dict[str, str] = field(default_factory=dict)
    """What was taken for its logits, features, classes and normalisation, in words."""
    doubts: list[str] = field(default_factory=list)
    options: dict[str, Any] = field(default_factory=dict)
    """What names this detector among those of one choice."""
    logits_under: Callable[[Normalization | None, Tensor], Tensor] | None = None
    """The logits under another normalisation, where the one in use is the user's word and so may be wrong."""

    def guide(self, images: Tensor) -> Output:
        """The score, with the head's output standing in for logits that the detector keeps to itself."""
        score, inner = self._with_head(images)
        return Output(score, inner, 0 if inner is None else inner.shape[1])

    def surrogate(self, images: Tensor) -> Output:
        """The classifier inside the detector, scored by MSP."""
        score, inner = self._with_head(images)
        if inner is None:
            return Output(score)
        classes = min(self.classes or inner.shape[1], inner.shape[1])
        return Output(msp_log_odds(inner, classes), inner, classes)

    def _with_head(self, images: Tensor) -> tuple[Tensor, Tensor | None]:
        if self.head is None:
            return self.forward(images).score, None
        outputs: list[Tensor] = []
        with self.head.register_forward_hook(lambda module, inputs, output: outputs.append(output)):
            score = self.forward(images).score
        is_logits = outputs and outputs[-1].shape[:-1] == score.shape and outputs[-1].shape[-1] > 1
        return score, outputs[-1].float() if is_logits else None
