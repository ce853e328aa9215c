"""ODIN (Liang et al. 2018). Attacks see the whole score, with the sign of its inner step held constant."""

import torch
from torch import Tensor

from oodarena.detectors.classifier import Classifier, Pass, Scorer
from oodarena.detectors.expect import expect
from oodarena.detectors.networks.names import CIFAR
from oodarena.detectors.precision import precise
from oodarena.detectors.scores.logit import msp_log_odds


def odin(model: Classifier, temperature: float = 1000, step: float = 0.0014, pixels: bool = False) -> Scorer:
    """With `pixels`, the step is in [0, 1] pixels under any normalisation, as in OpenOOD."""
    expect(temperature > 0, "odin: the temperature must be above 0")
    pixel_step = model.sample.new_tensor(step)
    if model.std is not None and not pixels and model.sample.shape[1] == 3:
        # The authors step on the normalised input, by `step` over CIFAR's deviations whatever the model's are.
        pixel_step = step * model.std / model.sample.new_tensor(CIFAR.std).view(1, 3, 1, 1)

    def tempered(images: Tensor) -> Tensor:
        return msp_log_odds(precise(model.logits(images)[:, : model.classes]) / temperature, model.classes)

    def score(seen: Pass) -> Tensor:
        with torch.enable_grad():
            probe = seen.images.detach().requires_grad_()
            before = tempered(probe).sum()
            expect(before.requires_grad, "odin needs the model's gradient, and the model cuts it")
            (gradient,) = torch.autograd.grad(before, probe)
        return tempered(seen.images - pixel_step * gradient.sign())

    return score
