"""Small models as people write them. Each has a plain twin that gives the right answer."""

from contextlib import ExitStack

import torch
from torch import nn

from oodarena.detectors.classifier import TrainingFeatures
from oodarena.loading.choice import DetectorChoice
from oodarena.loading.detectors import load_detectors
from oodarena.loading.setting import Setting
from tests.support import random_images

TRAIN, LABELS, TEST = random_images(60, 1), torch.arange(60) % 4, random_images(9, 2)


class Net(nn.Module):
    """`call(net, features)` is what it returns."""

    def __init__(self, call=lambda net, features: net.fc(features), outputs=4):
        super().__init__()
        self.call = call
        with torch.random.fork_rng():
            torch.manual_seed(0)
            self.body = nn.Sequential(nn.Conv2d(3, 24, 3), nn.Tanh(), nn.AdaptiveMaxPool2d(1), nn.Flatten())
            self.block = nn.Sequential(nn.Linear(24, 5), nn.GELU(), nn.Linear(5, 24))
            self.other, self.side, self.fc = nn.Linear(24, 4), nn.Linear(24, 2), nn.Linear(24, outputs)

    def forward(self, images):
        return self.call(self, self.body(images))


def loaded(model=None, score=None, labelled=4, is_sure=True, **options):
    """`labelled` is the number of classes that the ID labels show."""

    def fit(classifier, fingerprint, size):
        return TrainingFeatures(classifier.run(TRAIN).features, LABELS), "train"

    choice = DetectorChoice(model=model, scores=(score,) if score else (), **options)
    (detector,) = load_detectors(choice, Setting(TEST[:4], labelled, fit, not is_sure), ExitStack())
    return detector


def scores(*arguments, **options):
    return loaded(*arguments, **options).forward(TEST).score.detach().float()


def nearest(features):
    """The distance of each test image to the nearest training image, as kNN has it."""
    test, train = (nn.functional.normalize(features(images).detach().double()) for images in (TEST, TRAIN))
    return torch.cdist(test, train).amin(1).float()


def gradient(detector):
    images = TEST.clone().requires_grad_()
    return torch.autograd.grad(detector.forward(images).score.sum(), images)[0]
