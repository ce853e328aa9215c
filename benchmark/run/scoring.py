"""Scores images in float32 with the unmodified detector. Every reported figure comes from here."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from oodarena.attacks.objective import Batcher
from oodarena.base.arrays import Array
from oodarena.base.hardware import full_float32
from oodarena.data.image_set import ImageSet
from oodarena.detectors.detector import Detector
from oodarena.detectors.scores.logit import msp_log_odds
from oodarena.store.identity import scores_agree
from oodarena.store.record import Column, joined_columns

MSP_SLACK = 1e-3


def labelled_part(images: ImageSet) -> ImageSet:
    return images[images.labels >= 0]


@dataclass(frozen=True)
class Scorer:
    detector: Detector
    device: torch.device
    batcher: Batcher
    noise: float = 0
    """A random detector's standard deviation."""

    def tensor(self, images: ImageSet | Array) -> Tensor:
        return torch.from_numpy(images.pixels() if isinstance(images, ImageSet) else images).to(self.device)

    @torch.no_grad()
    def column(self, images: ImageSet | Array | Tensor, is_clean: bool = False) -> Column:
        """`score`, and where there are logits `msp` and `prediction`."""
        forward = self.detector.clean_forward if is_clean and not self.noise else self.detector.forward

        def summary(rows: slice) -> Column:
            batch = images[rows]
            score, logits, classes = forward(batch if isinstance(batch, Tensor) else self.tensor(batch))
            found = {"score": score}
            if logits is not None:
                found["msp"] = (-msp_log_odds(logits, classes)).sigmoid().float()
                found["prediction"] = logits[:, :classes].argmax(1)
            return {name: values.cpu().numpy() for name, values in found.items()}

        with full_float32():  # The user's code may have set the switches again.
            return joined_columns(self.batcher.map(summary, len(images)))

    def agrees(self, stored: Column, fresh: Column, slack: float) -> Array:
        """For each image, whether its score and its MSP are the stored ones."""
        if ("msp" in stored) != ("msp" in fresh):
            return np.zeros(len(fresh["score"]), bool)
        same = scores_agree(stored["score"], fresh["score"], slack)
        return same & self.agrees_in_msp(stored, fresh)

    def agrees_in_msp(self, stored: Column, fresh: Column) -> Array:
        if self.noise or "msp" not in stored or "msp" not in fresh:
            return np.ones(len(fresh["score"]), bool)
        return np.isclose(stored["msp"], fresh["msp"], atol=MSP_SLACK)
