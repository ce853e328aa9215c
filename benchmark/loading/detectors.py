"""From the options that name a detector to `Detector`s, one for each score."""

import copy
import inspect
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any

import torch
from torch import Tensor, nn

from oodarena.attacks.losses import Output
from oodarena.base.errors import InputError, refusing, require, require_choice
from oodarena.base.files import digest
from oodarena.base.hardware import seeded
from oodarena.detectors.classifier import Classifier, Pass, Scorer, TrainingFeatures
from oodarena.detectors.detector import Detector, Forward
from oodarena.detectors.networks.build import PixelInput
from oodarena.detectors.networks.names import parse_normalization
from oodarena.detectors.scores import SCORES
from oodarena.loading.checkpoints import load_into, network_from, read_checkpoint
from oodarena.loading.choice import DetectorChoice
from oodarena.loading.fingerprints import modules_fingerprint
from oodarena.loading.inspection import borrow_modules, inspect_pass
from oodarena.loading.plug_ins import plug_in_forward
from oodarena.loading.scores import parse_score
from oodarena.loading.trained import reading_of, trained_network
from oodarena.loading.user_code import built, resolve, running
from oodarena.loading.weights import Card

SHIFT_INVARIANT_SCORES = ("msp", "reject", "entropy", "gen", "odin", "mahalanobis", "knn")
"""Scores that are the same from log-probabilities as from logits."""


@dataclass(frozen=True)
class Setting:
    """What loading needs to know about the data."""

    sample: Tensor
    """A few ID images, on the device."""
    classes: int | None
    """K, as far as the suite or the labels tell."""
    fit: Callable[[Classifier, str, int], tuple[TrainingFeatures, str]] | None
    """Given a classifier, its fingerprint and its bytes per image: training features, and their fingerprint."""


def load_detectors(choice: DetectorChoice, setting: Setting, borrowed: ExitStack) -> list[Detector]:
    """The caller's own modules are as they were once `borrowed` closes."""
    with seeded(0, setting.sample.device), refusing():
        if choice.plug_in is not None:
            return [_plug_in(choice, setting, borrowed)]
        return _from_classifier(choice, setting)


def _users_object(given: Any) -> tuple[Any, str]:
    """The object, and the fingerprint of the file that it came from."""
    if not isinstance(given, str):
        return built(given, "the function"), ""
    found, module = resolve(given)
    return built(found, given), modules_fingerprint([module])


def _plug_in(choice: DetectorChoice, setting: Setting, borrowed: ExitStack) -> Detector:
    function, source = _users_object(choice.plug_in)
    require(callable(function), f"the detector is a {type(function).__name__}; it must be a function of images")
    normalization = parse_normalization(choice.normalize or "none", setting.sample.shape[1])
    prepare = PixelInput(nn.Identity(), normalization).to(setting.sample.device)
    forward = plug_in_forward(function, prepare, choice.classes)
    borrow_modules(forward, setting.sample, borrowed)
    seen = inspect_pass(forward, setting.sample)
    with torch.no_grad():
        classes = forward(setting.sample).classes
    identity = {"weights": seen.weights, "model code": digest(seen.code, source), "classes": str(classes)}
    return Detector(choice.name, "own", forward, forward, classes, identity, seen.bytes_per_image, seen.head)


def _from_classifier(choice: DetectorChoice, setting: Setting) -> list[Detector]:
    model, card, source = _network(choice, setting)
    classifier = Classifier(model, setting.sample, feature_layer=choice.features, guard=lambda: running("the model"))
    seen = inspect_pass(classifier.logits, setting.sample)
    with torch.no_grad():
        logits = classifier.logits(setting.sample)
    identity = {"weights": seen.weights, "model code": digest(seen.code, source)}
    if logits.shape[1] == 1 and not choice.scores:
        forward = plug_in_forward(classifier.logits, nn.Identity(), None)
        return [Detector(choice.name, "own", forward, forward, 0, identity, seen.bytes_per_image, seen.head)]

    method = card.method if card else choice.method
    require(
        choice.method in (None, method), f"{choice.checkpoint} holds {method}, not {choice.method}; drop --detector"
    )
    scores = choice.scores or (reading_of(method, card).score,)
    classifier.head = seen.head
    classifier.classes = _real_classes(choice, card, setting, logits.shape[1])
    identity["classes"] = str(classifier.classes)
    fitted_on: dict[str, str] = {}

    def fit(_: Classifier) -> TrainingFeatures:
        assert setting.fit
        features, fitted_on["training images"] = setting.fit(classifier, digest(identity), seen.bytes_per_image)
        return features

    classifier.fit = fit if setting.fit else None
    detectors = []
    for text in scores:
        name, settings = parse_score(text)
        _require_logits(logits, name)
        scorer = _scorer(name, settings, classifier)
        own = {"score": digest(name, settings, choice.features), **(fitted_on if SCORES[name].fitted else {})}
        clean_pass = classifier.run_once if len(scores) > 1 else classifier.run
        detectors.append(
            Detector(
                method or choice.name,
                text.strip().lower(),
                _scored(classifier.run, scorer, classifier.classes),
                _scored(clean_pass, scorer, classifier.classes),
                classifier.classes,
                identity | own,
                seen.bytes_per_image,
                seen.head,
                family=digest(card.job | {"seed": None}) if card else None,
                notes=_notes(card),
                model=model if card is None else None,
            )
        )
    return detectors


def _scored(run: Callable[[Tensor], Pass], scorer: Scorer, classes: int) -> Forward:
    def forward(images: Tensor) -> Output:
        seen = run(images)
        with torch.autocast(images.device.type, enabled=False):
            return Output(scorer(seen), seen.logits, classes)

    return forward


@torch.no_grad()
def _scorer(name: str, settings: dict[str, float], classifier: Classifier) -> Scorer:
    factory = resolve_name(f"oodarena.detectors.scores.{SCORES[name].function}")
    known = list(inspect.signature(factory).parameters)[1:]
    for key in settings:
        require_choice(f"setting of {name},", key, known or ["none"])
    scorer: Scorer = factory(classifier, **settings)
    return scorer


def _network(choice: DetectorChoice, setting: Setting) -> tuple[PixelInput, Card | None, str]:
    shape, source = list(setting.sample.shape[1:]), ""
    tensors, card = read_checkpoint(choice.checkpoint) if choice.checkpoint else ({}, None)
    recipe = card.recipe if card else {}
    if choice.model is not None:
        network, source = _users_object(choice.model)
        require(
            isinstance(network, nn.Module),
            f"--model gave a {type(network).__name__}; it must be a torch module, or a function that returns one "
            "and needs no argument. A function from images to scores goes in --detector",
        )
        network = network if isinstance(choice.model, str) else copy.deepcopy(network)
        network = network.module if isinstance(network, nn.DataParallel) else network
        if tensors:
            load_into(network, tensors, f"{choice.checkpoint} does not fit the model")
    else:
        assert choice.checkpoint
        arch = choice.arch or recipe.get("arch")
        if arch is None:
            raise InputError(f"{choice.checkpoint} does not say which network it is for; give --arch or --model")
        if card:
            require(
                card.shape == shape, f"{choice.checkpoint.name} takes images of {card.shape}, and these are {shape}"
            )
        network = (
            trained_network(card, tensors, choice.checkpoint, shape, choice.arch)
            if card
            else network_from(arch, shape, tensors, choice.checkpoint)
        )
    normalization = parse_normalization(choice.normalize or recipe.get("normalize", "none"), shape[0])
    model = PixelInput(network, normalization, channels_last=choice.model is None)
    return model.to(setting.sample.device, torch.float32).eval().requires_grad_(False), card, source


def _real_classes(choice: DetectorChoice, card: Card | None, setting: Setting, outputs: int) -> int:
    told = choice.classes or (card.classes if card else None)
    if told:
        require(told <= outputs, f"--classes is {told}, and the model has only {outputs} outputs")
        return told
    rejects = "reject" in choice.scores or reading_of(choice.method, card).reject_classes > 0
    if rejects and choice.method == "atom":
        return outputs - 1
    if rejects:
        require(setting.classes, f"say by --classes how many of the {outputs} outputs are real classes")
    require(
        rejects or outputs <= (setting.classes or outputs),
        f"wrong class count: the model has {outputs} outputs and the ID data {setting.classes} classes. Give "
        f"--classes {setting.classes} if the rest are reject classes, or --classes {outputs} if all are real",
    )
    return min(setting.classes or outputs, outputs)


def _require_logits(outputs: Tensor, score: str) -> None:
    if outputs.shape[1] == 1:
        return
    remedy = "make it return the logits from before that layer"
    sums_to_one = (outputs >= 0).all() and ((outputs.sum(1) - 1).abs() < 1e-4).all()
    require(not sums_to_one, f"the model ends in a softmax, which saturates and hides gradients; {remedy}")
    is_log_softmax = (outputs.logsumexp(1).abs() < 1e-4).all()
    require(
        not is_log_softmax or score in SHIFT_INVARIANT_SCORES,
        f"the model ends in a log-softmax, from which {score} cannot be computed; {remedy}",
    )


def _notes(card: Card | None) -> list[str]:
    return [f"training is unfinished, at update {card.updates}"] if card and not card.finished else []
