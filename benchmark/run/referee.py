"""Runs one attack on one batch, and trusts nothing that it returns."""

import math
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from oodarena.attacks.losses import Output
from oodarena.attacks.masking.registry import DRAWS
from oodarena.attacks.masking.straight_through import WithoutGradient
from oodarena.attacks.objective import Batcher, Meter, Objective
from oodarena.attacks.registry import PAPER
from oodarena.attacks.search import Search
from oodarena.attacks.threats import Threat, ball, per_image
from oodarena.base.arrays import Array
from oodarena.base.files import derived_seed
from oodarena.data.image_set import ImageSet
from oodarena.detectors.detector import Detector, Forward
from oodarena.detectors.scores import PROBABILITY_SCORES
from oodarena.detectors.scores.logit import msp_log_odds
from oodarena.run.preflight import Preflight
from oodarena.store.record import ATTACKED_ID, ID, ROBUST_ID, Column, RunInfo, selection

SETTLED_MSP = 0.9995
"""An image that is this confident cannot move MMSP in its third digit."""


def landmarks(sorted_id_scores: Array, score: str) -> tuple[float, float]:
    """The score below which no figure can change, and the interquartile range of the ID scores."""
    lowest, low, high = (float(sorted_id_scores[quarter * len(sorted_id_scores) // 4]) for quarter in (0, 1, 3))
    return min(lowest, math.log(1 / SETTLED_MSP - 1)) if score == "msp" else lowest, high - low


@torch.no_grad()
def scored(forward: Forward, images: Tensor, batcher: Batcher) -> Column:
    def summary(rows: slice) -> dict[str, Tensor]:
        score, logits, classes = forward(images[rows])
        if logits is None:
            return {"score": score}
        msp = (-msp_log_odds(logits, classes)).sigmoid().float()
        return {"score": score, "msp": msp, "prediction": logits[:, :classes].argmax(1)}

    parts = batcher.map(summary, len(images))
    return {name: torch.cat([part[name] for part in parts]).cpu().numpy() for name in parts[0]}


@dataclass
class Referee:
    detector: Detector
    info: RunInfo
    checked: Preflight
    device: torch.device
    batcher: Batcher
    compile: bool = False
    meter: Meter = field(default_factory=Meter)

    @property
    def threat(self) -> Threat:
        return ball(self.info.norm, self.info.eps)

    @property
    def draws(self) -> int:
        return DRAWS if self.info.noise else 1

    def tensor(self, images: ImageSet | Array) -> Tensor:
        return torch.from_numpy(images.pixels() if isinstance(images, ImageSet) else images).to(self.device)

    def search(self, group: str, attack: str, images: ImageSet, sorted_id_scores: Array) -> Search:
        """An attack's view of these images. On ID images it sees the score negated, and so raises it."""
        detector, info = self.detector, self.info
        reduced = info.precision == "reduced" and attack != "checks"
        compiled = self.compile and attack in PAPER

        def adapted(forward: Forward) -> Forward:
            def negated(points: Tensor) -> Output:
                return Output(-forward(points).score)

            seen = negated if group == ATTACKED_ID else forward
            return seen if self.checked.differentiable else WithoutGradient(seen)

        enough, spread = landmarks(sorted_id_scores, info.score)
        return Search(
            Objective(
                adapted(self._compiled if compiled else detector.forward),
                batcher=self.batcher,
                meter=self.meter,
                reduced=reduced,
            ),
            self.threat,
            self.tensor(images),
            seeds=[derived_seed(info.seed, attack, image) for image in images.hashes.tolist()],
            common_seed=derived_seed(info.seed, attack),
            budget=info.budget,
            enough=-math.inf if group == ATTACKED_ID or info.noise else enough,
            spread=spread,
            id_scores=self.tensor(-sorted_id_scores[::-1] if group == ATTACKED_ID else sorted_id_scores),
            score_is_probability=info.score in PROBABILITY_SCORES,
            guide=adapted(detector.guide) if detector.head and not detector.classes else None,
            surrogate=adapted(detector.surrogate),
            noise_draws=self.draws,
        )

    @cached_property
    def _compiled(self) -> Forward:
        return torch.compile(self.detector.forward)

    def column(self, group: str, images: Tensor, labels: Array, is_clean: bool = False) -> Column:
        """Score images in float32 with the unmodified detector."""
        forward = self.detector.clean_forward if is_clean and not self.info.noise else self.detector.forward
        column = scored(forward, images, self.batcher)
        predictions = column.pop("prediction", None)
        if predictions is not None and group in (ID, ROBUST_ID) and (labels >= 0).all():
            column["correct"] = predictions == labels
        if group == ROBUST_ID:
            column["selection"] = column["correct"].astype(np.float32)
        elif group == ATTACKED_ID or (self.info.noise and group != ID):
            # Choosing by the very draw that is reported would count lucky noise as the attack's success.
            mean = (
                Objective(forward, batcher=self.batcher, draws=self.draws).score(images).cpu().numpy()
                if self.info.noise
                else column["score"]
            )
            column["selection"] = -mean if group == ATTACKED_ID else mean
        return column | {"gradients": np.zeros(len(images), np.float32)}

    def judged(self, group: str, images: ImageSet, found: Tensor, clean: Column) -> tuple[Column, Array]:
        """The results and images for what an attack found. Where the clean image is worse, it stays."""
        originals = self.tensor(images)
        if not self.threat.admits(originals, found).all():
            raise RuntimeError("an attack returned an image outside its radius or outside [0, 1]")
        column = self.column(group, found, images.labels)
        better = (selection(column) < selection(clean)) & (found != originals).flatten(1).any(1).cpu().numpy()
        kept = torch.where(per_image(self.tensor(better)), found, originals)
        return {name: np.where(better, column[name], clean[name]) for name in column}, kept.cpu().numpy()
