"""Gives an attack its view of a batch, and trusts nothing that it returns."""

import math
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from oodarena.attacks.entry import Attack
from oodarena.attacks.losses import Output
from oodarena.attacks.masking.registry import DRAWS
from oodarena.attacks.masking.straight_through import WithoutGradient
from oodarena.attacks.objective import Meter, Objective, Worst
from oodarena.attacks.scenario import Displaced, Scenario
from oodarena.attacks.search import Search
from oodarena.attacks.threats import Threat, per_image
from oodarena.base.arrays import Array
from oodarena.base.errors import InputError, OurFault
from oodarena.base.files import derived_seed
from oodarena.base.hardware import has_native_bfloat16
from oodarena.data.image_set import ImageSet
from oodarena.detectors.detector import Forward
from oodarena.detectors.scores import PROBABILITY_SCORES
from oodarena.detectors.scores.logit import msp_log_odds
from oodarena.run.scoring import Scorer
from oodarena.store.record import ATTACKED_ID, ID, ID_GROUPS, ROBUST_ID, Column, selection

SETTLED_MSP = math.log(1 / 0.9995 - 1)
"""As log-odds. An image that is this confident cannot move MMSP in its third digit."""


def searches_in_bfloat16(attack: Attack, precision: str, device: torch.device) -> bool:
    """By default only where that is faster. On a CPU, attacks that do not watch their precision stay as published."""
    if attack.needs != "gradients" or precision == "float32":
        return False
    return precision == "reduced" or (has_native_bfloat16(device) and (attack.thorough or device.type != "cpu"))


@dataclass(frozen=True)
class View:
    """What a search is told of the score that it lowers."""

    forward: Forward
    id_scores: Array | None
    enough: float
    spread: float
    is_msp: bool = False


@dataclass
class Referee:
    scorer: Scorer
    scenario: Scenario
    budget: int
    seed: int
    precision: str
    differentiable: bool
    """Whether the detector runs at all on images that carry a gradient."""
    compile: bool = False
    meter: Meter = field(default_factory=Meter)

    @property
    def threat(self) -> Threat:
        return self.scenario.threat

    @property
    def can_move(self) -> bool:
        return self.threat.eps > 0 or self.scenario.has_origins

    @property
    def draws(self) -> int:
        return DRAWS if self.scorer.noise else 1

    def search(self, group: str, name: str, attack: Attack | None, images: ImageSet, id_column: Column) -> Search:
        """With no attack the search is for a check, and is in float32."""
        scorer, detector = self.scorer, self.scorer.detector
        forward = self._compiled if self.compile and attack and attack.compiles else detector.forward
        is_on_id = group == ATTACKED_ID

        def adapted(forward: Forward) -> Forward:
            def seen(points: Tensor) -> Output:
                output = forward(self.threat.seen(points))
                return Output(-output.score) if is_on_id else output

            return seen if self.differentiable else WithoutGradient(seen)

        is_for_msp = attack is not None and attack.gives == "msp"
        view = _msp_view(forward, id_column) if is_for_msp else self._score_view(forward, id_column, is_on_id)
        reduced = attack is not None and searches_in_bfloat16(attack, self.precision, scorer.device)
        return Search(
            Objective(adapted(view.forward), batcher=scorer.batcher, meter=self.meter, reduced=reduced),
            self.threat,
            scorer.tensor(images),
            seeds=[derived_seed(self.seed, name, image) for image in images.hashes.tolist()],
            common_seed=derived_seed(self.seed, name),
            budget=self.budget,
            enough=-math.inf if scorer.noise else view.enough,
            spread=view.spread,
            id_scores=None if view.id_scores is None else scorer.tensor(view.id_scores),
            labels=scorer.tensor(images.labels) if attack and attack.needs == "labels" else None,
            keys=images.hashes.tolist(),
            score_is_probability=view.is_msp or detector.score in PROBABILITY_SCORES,
            score_is_msp=view.is_msp,
            is_on_id=is_on_id,
            guide=adapted(detector.guide) if detector.head and not detector.classes else None,
            surrogate=adapted(detector.surrogate),
            noise_draws=self.draws,
        )

    def _score_view(self, forward: Forward, id_column: Column, is_on_id: bool) -> View:
        """On ID images the score is negated, and no value is final, since the OOD images may lie beyond it."""
        scores = np.sort(-id_column["score"] if is_on_id else id_column["score"])
        if is_on_id:
            return View(forward, scores, -math.inf, _spread(scores))
        is_msp = self.scorer.detector.score == "msp"
        return View(
            forward, scores, min(float(scores[0]), SETTLED_MSP if is_msp else math.inf), _spread(scores), is_msp
        )

    @cached_property
    def _compiled(self) -> Forward:
        return torch.compile(self.scorer.detector.forward)

    def column(self, group: str, images: ImageSet | Tensor, labels: Array | None) -> Column:
        scorer = self.scorer
        column = scorer.column(images, is_clean=isinstance(images, ImageSet))
        predictions = column.pop("prediction", None)
        if predictions is not None and group in (ID, ROBUST_ID) and labels is not None:
            column |= {"correct": predictions == labels, "labelled": labels >= 0}
        if group == ROBUST_ID:
            column["selection"] = column["correct"].astype(np.float32)
        elif group == ATTACKED_ID or (scorer.noise and group != ID):
            # Choosing by the very draw that is reported would count lucky noise as the attack's success.
            draws = [scorer.column(images)["score"] for _ in range(self.draws)] if scorer.noise else [column["score"]]
            column["selection"] = (-1 if group == ATTACKED_ID else 1) * np.mean(draws, axis=0)
        if self.scenario.has_origins and group not in ID_GROUPS:
            column["origin"] = np.zeros(len(images), np.int16)
        return column | {"gradients": np.zeros(len(images), np.float32)}

    def judged(
        self, group: str, name: str, attack: Attack | None, images: ImageSet, worst: Worst, clean: Column
    ) -> tuple[Column, Array]:
        """The results and images for what an attack found. Where the clean image is worse, it stays."""
        originals, origins = self.scorer.tensor(images), worst.origins if isinstance(worst, Displaced) else None
        centres, found = self.scenario.centres(originals, images.hashes.tolist(), origins), worst.images
        if outside := int((~self.scenario.admits(centres, found, origins)).sum()):
            is_ours = attack is None or isinstance(attack.function, str)
            raise (OurFault if is_ours else InputError)(
                f"the attack {name} returned {outside} of {len(found)} images outside its radius or outside [0, 1]"
            )
        found = self.threat.settled(centres, found)
        column = self.column(group, found, images.labels if "correct" in clean else None)
        if origins is not None:
            column["origin"] = origins.cpu().numpy().astype(np.int16)
        better = selection(column) < selection(clean)
        if attack and attack.gives == "msp":
            better = (column["msp"] > clean["msp"]) & ~np.isnan(column["score"])
        better &= (found != originals).flatten(1).any(1).cpu().numpy()
        kept = torch.where(per_image(self.scorer.tensor(better)), found, originals)
        return {key: np.where(better, column[key], clean[key]) for key in column}, kept.cpu().numpy()


def _spread(sorted_scores: Array) -> float:
    low, high = (float(sorted_scores[quarter * len(sorted_scores) // 4]) for quarter in (1, 3))
    return high - low


def _msp_view(forward: Forward, id_column: Column) -> View:
    def by_msp(points: Tensor) -> Output:
        _, logits, classes = forward(points)
        assert logits is not None
        return Output(msp_log_odds(logits, classes), logits, classes)

    odds = np.sort(-torch.from_numpy(id_column["msp"]).logit(1e-7).numpy())
    return View(by_msp, None, SETTLED_MSP, _spread(odds), is_msp=True)
