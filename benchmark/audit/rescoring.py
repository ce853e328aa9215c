"""Checks a run's stored figures against its stored images and the detector."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from oodarena.attacks.losses import Output, open_targets
from oodarena.attacks.masking.straight_through import joined
from oodarena.attacks.objective import Objective
from oodarena.attacks.pgd import pgd
from oodarena.attacks.scenario import Scenario, scenario
from oodarena.attacks.threats import Threat, ball
from oodarena.audit.outcomes import Outcome, counted, unchecked
from oodarena.base.arrays import Array
from oodarena.base.errors import InputError
from oodarena.base.progress import progress_bar
from oodarena.data.image_set import ImageSet, image_hash
from oodarena.data.pixels import as_bytes_if_exact
from oodarena.run.certification import Certification
from oodarena.run.evidence import batches
from oodarena.run.scoring import Scorer, labelled_part
from oodarena.stats.metrics import auc
from oodarena.store.identity import score_slack, scores_agree
from oodarena.store.record import (
    ADVERSARIAL_FILE,
    ATTACKED_ID,
    CERTIFIED,
    CLEAN,
    CLEAN_FILE,
    CONFIDENT_FILE,
    ID,
    MIXED,
    ROBUST_ID,
    WORST,
    Column,
    Run,
    joined_columns,
    most_confident,
    picked,
    rows_of,
    winners,
    worst_of,
)

REACHED_SHARE = 0.98
PROBE_IMAGES, PROBE_STEPS, PROBE_GAIN = 32, 10, 0.1


@dataclass(frozen=True)
class Rescorer:
    run: Run
    scorer: Scorer
    id_images: ImageSet | None

    @cached_property
    def threat(self) -> Threat:
        return ball(self.run.info.norm, self.run.info.eps, self.run.info.quantize)

    @cached_property
    def scenario(self) -> Scenario:
        return scenario(self.run.info.threat, self.threat, self.run.info.seed)

    @cached_property
    def slack(self) -> float:
        return score_slack(self.run.id_scores, self.run.info.noise)

    def outcomes(self) -> Iterator[Outcome]:
        fresh = {}
        for name in self.run.groups:
            if name != ID:
                fresh[name] = self._rescored(name, ADVERSARIAL_FILE)
                yield from self._of_group(name, fresh[name])
        yield from self._of_id_images()
        yield self._worst_auc(np.concatenate([fresh[name]["score"] for name in self.run.ood]))
        if self.run.info.attacks and self.threat.eps:
            yield self._radius_is_used()

    def _each_batch(self, name: str, function: Callable[[slice], Array]) -> Array:
        count = len(self.run.groups[name].hashes)
        return np.concatenate([function(rows) for rows in batches(count, self.scorer.batcher.size)])

    def _rescored(self, name: str, file: str) -> Column:
        spans = batches(len(self.run.groups[name].hashes), self.scorer.batcher.size)
        return joined_columns([self.scorer.column(self.run.images(file, name, rows)) for rows in spans])

    def _pair(self, name: str, file: str, rows: slice) -> tuple[Tensor, Tensor, Tensor | None]:
        """The centres of the balls that a file's images claim to lie in, those images, and their origins."""
        group = self.run.groups[name].take(rows)
        columns, origins = list(group.columns.values()), None
        if "origin" in columns[0]:
            chosen = most_confident(columns) if file == CONFIDENT_FILE else winners(columns)
            origins = torch.from_numpy(picked(columns, chosen)["origin"]).long()
        clean, found = (torch.from_numpy(self.run.images(each, name, rows)) for each in (CLEAN_FILE, file))
        return self.scenario.centres(clean, group.hashes.tolist(), origins), found, origins

    def _is_allowed(self, name: str, file: str, rows: slice) -> Array:
        centres, found, origins = self._pair(name, file, rows)
        return (self.scenario.admits(centres, found, origins) & self.threat.is_settled(found)).numpy()

    def _of_group(self, name: str, fresh: Column) -> Iterator[Outcome]:
        run, group, scorer = self.run, self.run.groups[name], self.scorer
        columns = list(group.columns.values())
        files = [ADVERSARIAL_FILE, *[CONFIDENT_FILE] * (CONFIDENT_FILE in run.info.files)]
        hashed = self._each_batch(
            name, lambda rows: _have_hashes(run.images(CLEAN_FILE, name, rows), group.hashes[rows])
        )
        held = self._each_batch(name, lambda rows: np.all([self._is_allowed(name, file, rows) for file in files], 0))
        clean = self._rescored(name, CLEAN_FILE)
        yield counted(f"{name}/clean images", hashed, "images are the ones that were hashed")
        yield counted(
            f"{name}/radius", held, "images are within the radius and [0, 1]" + ", and 8-bit" * run.info.quantize
        )
        yield counted(f"{name}/clean scores", scorer.agrees(columns[0], clean, self.slack), "images score as stored")
        yield counted(
            f"{name}/worst scores", scorer.agrees(worst_of(columns), fresh, self.slack), "images score as stored"
        )
        if group.is_ood and (most_confident(columns) != winners(columns)).any():
            if CONFIDENT_FILE in files:
                agrees = scorer.agrees_in_msp(group.column(WORST), self._rescored(name, CONFIDENT_FILE))
                yield counted(f"{name}/worst msp", agrees, "images have the stored highest MSP")
            else:
                yield unchecked(f"{name}/worst msp", "the run kept only the images with the worst score")
        if group.bounds:
            yield self._bounds(name, group.bounds)
        if name == ROBUST_ID:
            yield self._robust_accuracy(worst_of(columns), fresh)

    def _bounds(self, name: str, stored: Column) -> Outcome:
        """A stored bound may be looser than today's, and never tighter."""
        scorer, run, cell, sign = self.scorer, self.run, f"{name}/{CERTIFIED}", -1 if name == ATTACKED_ID else 1
        try:
            certification = Certification(
                scorer.detector, scorer.tensor(run.images(CLEAN_FILE, name, slice(4))), scorer.batcher
            )
        except InputError as error:
            return Outcome(cell, False, str(error))

        def holds(rows: slice) -> Array:
            images, claimed = scorer.tensor(run.images(CLEAN_FILE, name, rows)), rows_of(stored, rows)
            fresh = certification.bounds(images, self.threat, np.sort(run.id_scores), upper=sign < 0)
            good: Array = scores_agree(claimed["score"], fresh["score"], self.slack) | (
                sign * claimed["score"] <= sign * fresh["score"]
            )
            if "msp" in claimed and "msp" in fresh:
                good &= scorer.agrees_in_msp(claimed, fresh) | (sign * claimed["msp"] >= sign * fresh["msp"])
            return good

        return counted(cell, self._each_batch(name, holds), "bounds were proven again")

    def _robust_accuracy(self, stored: Column, fresh: Column) -> Outcome:
        if self.id_images is None or not self.id_images.is_labelled:
            return unchecked(f"{ROBUST_ID}/accuracy", "give the labelled ID images by --id")
        labels = labelled_part(self.id_images).labels[: len(fresh["score"])]
        return self._accuracy(ROBUST_ID, stored, fresh, labels)

    def _of_id_images(self) -> Iterator[Outcome]:
        images, group = self.id_images, self.run.groups[ID]
        stored = group.columns[CLEAN]
        if images is None:
            yield unchecked("id/scores", "every AUC, threshold and accuracy rests on them; give the ID images by --id")
        elif not np.array_equal(images.hashes, group.hashes):
            yield Outcome("id/images", False, "are not the run's ID images")
        else:
            spans = list(batches(len(images), self.scorer.batcher.size))
            bar = progress_bar("scoring the ID images", len(spans), False, iterable=spans, leave=False, delay=3)
            fresh = joined_columns([self.scorer.column(images[rows]) for rows in bar])
            yield counted("id/scores", self.scorer.agrees(stored, fresh, self.slack), "images score as stored")
            if "correct" in stored and images.is_labelled:
                yield self._accuracy(ID, stored, fresh, images.labels)
            elif "correct" in stored:
                yield unchecked("id/accuracy", "these ID images have no labels")

    def _accuracy(self, name: str, stored: Column, fresh: Column, labels: Array) -> Outcome:
        """Another device may decide a near tie otherwise, and a random detector any."""
        known, correct = labels >= 0, fresh.get("prediction", np.full(len(labels), -2)) == labels
        wrong = int((stored["correct"] != correct).sum() + (stored["labelled"] != known).sum())
        net = abs(int(stored["correct"].sum()) - int(correct.sum()))
        passed = net <= 2 * math.sqrt(len(labels)) if self.scorer.noise else wrong <= len(labels) // 5000
        found, stated = (100 * float(each[known].mean()) for each in (correct, stored["correct"]))
        return Outcome(f"{name}/accuracy", passed, "from the images and their labels", found, stated)

    def _worst_auc(self, again: Array) -> Outcome:
        ids, stored = self.run.id_scores, auc(self.run.id_scores, self.run.pooled(MIXED).column(WORST)["score"])
        # Rounding can turn a tie with an ID score into a loss, and a random detector draws anew.
        slack = self.slack + 1e-4 * np.abs(again).clip(max=1e30)
        low, high = (auc(ids, again + sign * slack) for sign in (-1, 1))
        return Outcome(f"{MIXED}/{WORST}/auc", low <= stored <= high, "from the stored images", auc(ids, again), stored)

    def _radius_is_used(self) -> Outcome:
        """Images from a smaller ball lie in the stated one too, but never at its edge, and a few steps do better."""
        eps, longest = self.run.info.eps, max(map(self._longest_move, self.run.ood))
        if longest >= REACHED_SHARE * eps - self.run.info.quantize / 255:
            return Outcome("eps", True, "the attacks went this far", longest, eps)
        gain = max(map(self._gain_within_radius, self.run.ood))
        reason = (
            f"no image was moved further, and {PROBE_STEPS} steps within the stated radius lower an AUC by {gain:.1f}"
        )
        return Outcome("eps", gain <= PROBE_GAIN, reason, longest, eps)

    def _longest_move(self, name: str) -> float:
        def moves(rows: slice) -> Array:
            return self.threat.length(torch.sub(*self._pair(name, ADVERSARIAL_FILE, rows)[:2])).numpy()

        return float(self._each_batch(name, moves).max())

    def _gain_within_radius(self, name: str) -> float:
        def seen(points: Tensor) -> Output:
            return joined(self.scorer.detector.forward)(self.threat.seen(points))

        rows, threat = slice(PROBE_IMAGES), self.threat
        clean, start = (images.to(self.scorer.device) for images in self._pair(name, ADVERSARIAL_FILE, rows)[:2])
        objective = Objective(seen, batcher=self.scorer.batcher)
        found = (
            pgd(objective, threat, clean, open_targets(clean), start, PROBE_STEPS, threat.eps / 4).score.cpu().numpy()
        )
        stored = rows_of(self.run.groups[name].column(WORST), rows)["score"]
        return auc(self.run.id_scores, stored) - auc(self.run.id_scores, np.minimum(stored, found + self.slack))


def _have_hashes(images: Array, hashes: Array) -> Array:
    """An image that was resized as floats is hashed as floats, even if its values all came out as whole bytes."""
    forms = ((as_bytes_if_exact(image), image) for image in images)
    return np.array(
        [
            any(image_hash(form.tobytes()) == wanted for form in each)
            for each, wanted in zip(forms, hashes.tolist(), strict=True)
        ]
    )
