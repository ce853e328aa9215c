"""Scores a run's stored images again."""

import math
import time

import numpy as np
import torch

from oodarena.attacks.objective import Batcher
from oodarena.attacks.threats import ball
from oodarena.audit.gate import Outcome
from oodarena.base.arrays import Array
from oodarena.base.hardware import fitting_batch_size
from oodarena.data.image_set import ImageSet, image_hash
from oodarena.data.pixels import as_bytes_if_exact
from oodarena.detectors.detector import Detector
from oodarena.run.referee import scored
from oodarena.store.record import ADVERSARIAL_FILE, CLEAN, CLEAN_FILE, ID, WORST, Column, Run

ID_SECONDS = 3
NOISE_DEVIATIONS = 7
CHECKS = {
    "clean images": "are the ones that were hashed",
    "radius": "are within the radius and [0, 1]",
    "clean scores": "score as stored",
    "worst scores": "score as stored",
}


class Rescorer:
    def __init__(self, run: Run, detector: Detector, device: torch.device) -> None:
        self.run, self.detector, self.device = run, detector, device
        self.batcher = Batcher(fitting_batch_size(detector.bytes_per_image, device))
        finite = run.id_scores[np.isfinite(run.id_scores)]
        self.slack = (
            1e-3 * float(finite.std(dtype=np.float64) if len(finite) else 0)
            + NOISE_DEVIATIONS * math.sqrt(2) * run.info.noise
        )

    def _rescored(self, images: Array, stored: Column, rows: slice | Array) -> tuple[Array, Array]:
        """Fresh scores, and whether each image's score and MSP are the stored ones."""
        fresh = scored(self.detector.forward, torch.from_numpy(images).to(self.device), self.batcher)
        agrees = np.isclose(stored["score"][rows], fresh["score"], rtol=1e-4, atol=self.slack)
        if "msp" in fresh and not self.run.info.noise:
            agrees &= np.isclose(stored["msp"][rows], fresh["msp"], atol=1e-3)
        return fresh["score"], agrees

    def group(self, name: str) -> tuple[list[Outcome], Array]:
        """The outcome of each check, and the fresh scores of the adversarial images."""
        run, group, threat = self.run, self.run.groups[name], ball(self.run.info.norm, self.run.info.eps)
        stored_clean, stored_worst = group.column(CLEAN), group.column(WORST)

        def check(rows: slice) -> tuple[Array, ...]:
            clean, adversarial = (run.images(file, name, rows) for file in (CLEAN_FILE, ADVERSARIAL_FILE))
            hashes = np.array([image_hash(as_bytes_if_exact(image).tobytes()) for image in clean], np.uint64)
            admitted = threat.admits(torch.from_numpy(clean), torch.from_numpy(adversarial)).numpy()
            _, clean_agrees = self._rescored(clean, stored_clean, rows)
            scores, worst_agrees = self._rescored(adversarial, stored_worst, rows)
            return scores, hashes == group.hashes[rows], admitted, clean_agrees, worst_agrees

        scores, *results = map(np.concatenate, zip(*self.batcher.map(check, len(group.hashes)), strict=True))
        return [
            Outcome(f"{name}/{title}", bool(good.all()), f"images that {CHECKS[title]}", good.sum(), len(good))
            for title, good in zip(CHECKS, results, strict=True)
        ], scores

    def id_sample(self, images: ImageSet) -> Outcome:
        """As many ID images as a few seconds allow, in an order that the run's author could not foresee."""
        group, size = self.run.groups[ID], self.batcher.size
        if not np.array_equal(images.hashes, group.hashes):
            return Outcome("id/images", False, "are not the run's ID images")
        order, deadline = np.random.default_rng().permutation(len(images)), time.monotonic() + ID_SECONDS
        good: list[bool] = []
        for rows in np.split(order, range(size, len(order), size)):
            good += self._rescored(images[rows].pixels(), group.columns[CLEAN], rows)[1].tolist()
            if time.monotonic() > deadline:
                break
        return Outcome("id/scores", all(good), f"of {len(images):,} ID images score as stored", sum(good), len(good))
