"""Folding BatchNorm changes no output."""

import pytest
import torch
import torchvision
from torch import nn

from oodarena.detectors.networks.build import build_network
from oodarena.loading.folding import fold_batch_norms
from tests.support import random_images


@pytest.mark.parametrize(
    ("make", "left"),
    [
        (lambda: torchvision.models.ResNet(torchvision.models.resnet.BasicBlock, [1] * 4), 0),
        # Here the first convolution also feeds a shortcut.
        (lambda: build_network("wrn-10-1", (3, 32, 32), 4), 7),
    ],
)
def test_outputs_stay(make, left):
    model, images = make(), random_images(4, shape=(3, 32, 32))
    with torch.no_grad():
        model.train()(3 * images)
        before = model.eval()(images)
        fold_batch_norms(model, images[:1])
        assert model(images) == pytest.approx(before, abs=1e-5)
    assert sum(isinstance(layer, nn.BatchNorm2d) for layer in model.modules()) == left
