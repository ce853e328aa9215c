"""A network and some scores, as one detector for each score."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache

import torch
from torch import Tensor

from oodarena.attacks.losses import Output
from oodarena.base.errors import InputError, require
from oodarena.base.files import digest
from oodarena.detectors.classifier import Classifier, Pass, Scorer, TrainingFeatures
from oodarena.detectors.detector import Detector, Forward
from oodarena.detectors.networks.build import PixelInput
from oodarena.detectors.networks.names import Normalization
from oodarena.loading.choice import DetectorChoice
from oodarena.loading.class_counts import real_classes
from oodarena.loading.folding import fold_batch_norms
from oodarena.loading.inspection import inspect_pass
from oodarena.loading.interpretation import Clues, find_features, find_logits
from oodarena.loading.models import Model, load_model
from oodarena.loading.outputs import Reader
from oodarena.loading.plug_ins import OWN_SCORE, despite_changes_in_place
from oodarena.loading.readings import TwoReadings
from oodarena.loading.scores import Score, find_score
from oodarena.loading.setting import Setting
from oodarena.loading.sharing import SharedPasses
from oodarena.loading.survey import Survey, is_log_softmax, is_softmax
from oodarena.loading.trained import reading_of
from oodarena.loading.user_code import running

NEEDS_THE_LOGITS_LEVEL = ("max-logit", "energy", "vim", "react", "ash", "scale", "dice")
"""Scores that differ between log-probabilities and logits."""
EMBEDDING_PER_CLASS = 4


class LoadedClassifier:
    def __init__(self, choice: DetectorChoice, setting: Setting) -> None:
        self.choice, self.setting, sample = choice, setting, setting.sample
        self.model = model = load_model(choice, sample.shape[1:])
        self.method = model.card.method if model.card else choice.method
        self.reading = reading_of(self.method, model.card)
        self.scores = [find_score(given) for given in choice.scores or (self.reading.score,)]
        self.rejects = self.reading.reject_classes > 0 or any(score.text == "reject" for score in self.scores)
        self.pixels = PixelInput(model.network, model.normalization, channels_last=not model.is_users)
        self.pixels.to(sample.device, torch.float32).eval().requires_grad_(False)
        self.about = _about(model)
        self.survey = Survey(self.pixels, sample)
        self.reader = self._reader()
        self.seen = inspect_pass(self._unread, self.survey.images)
        head = self.reader.logits and self.survey.head_of(self.reader.logits)
        self.classifier = Classifier(
            self.reader,
            sample,
            self._classes(),
            self.pixels.network.get_submodule(head) if head else None,  # type: ignore[arg-type]
            self.pixels.std if model.normalization else None,
            self._training_features if setting.fit else None,
        )
        code = digest(self.seen.code, model.source, *filter(None, [choice.logits]))
        self.identity = {"weights": self.seen.weights, "model code": code, "classes": str(self.classifier.classes)}
        self._fitted = cache(self._fit)
        self._used: dict[str, str] = {}
        self._clean_pass = SharedPasses(self.classifier, keeps_all=len(self.scores) > 1)
        if model.may_be_folded and not choice.features:
            fold_batch_norms(self.pixels, sample[:1])

    def _unread(self, images: Tensor) -> object:
        with running("the model"):
            return self.pixels(images)

    def _reader(self) -> Reader:
        choice, model, survey = self.choice, self.model, self.survey
        classes = choice.classes or model.classes or self.setting.classes
        clues = Clues(choice.logits, choice.features or model.features, classes, self.rejects, bool(model.classes))
        logits = None if model.classes == 0 else find_logits(survey, clues)
        reader = Reader(self.pixels, logits, find_features(survey, clues, logits))
        reader = replace(reader, needs_pairs=model.is_users and survey.needs_pairs)
        if logits is None:
            return reader
        rows = survey.rows[logits]
        require(
            not is_softmax(rows),
            "the model ends in a softmax, which saturates and hides gradients; make it return the logits from before "
            "that layer. If it has none, as when softmaxes are averaged, make it return their logarithm",
        )
        if rows.shape[1] > 1 or classes != 2:
            return reader
        sigmoid = survey.sigmoid_behind(logits)
        require(
            sigmoid is not None or choice.logits or not ((rows >= 0) & (rows <= 1)).all(),
            "the model's one output lies between 0 and 1, like a sigmoid, which saturates and hides gradients; "
            f"make it return the logit, or give --logits {logits} if it does",
        )
        return replace(reader, is_binary=True, sigmoid=sigmoid)

    @property
    def _outputs(self) -> int:
        return (
            0 if self.reader.logits is None else max(self.survey.width(self.reader.logits), 2 * self.reader.is_binary)
        )

    @property
    def _gives_its_own_score(self) -> bool:
        return self._outputs == 1 and not self.choice.scores

    def _classes(self) -> int:
        if not self._outputs or self._gives_its_own_score:
            return 0
        told = self.choice.classes or self.model.classes
        return real_classes(self._outputs, told, self.reading, self.rejects, self.setting)

    def _fit(self) -> tuple[TrainingFeatures, str]:
        assert self.setting.fit
        tap = digest(self.identity, self.choice.features)
        fitted, fingerprint = self.setting.fit(self.classifier, tap, self.seen.bytes_per_image)
        is_known = self.choice.classes or self.model.classes or self.setting.classes or self.choice.features
        if not is_known and 0 < EMBEDDING_PER_CLASS * (int(fitted.labels.max()) + 1) < self._outputs:
            raise TwoReadings(
                f"the model has {self._outputs} outputs, far more than --id-train has classes; give --features output "
                f"if they are an embedding, or --classes {self._outputs} if they are logits"
            )
        return fitted, fingerprint

    def _training_features(self) -> TrainingFeatures:
        features, self._used["training images"] = self._fitted()
        return features

    def detectors(self) -> list[Detector]:
        if self._gives_its_own_score:

            def forward(images: Tensor) -> Output:
                return Output(self.classifier.logits(images)[:, 0])

            return [self._detector(OWN_SCORE, forward, forward)]
        texts = [score.text for score in self.scores]
        require(len(set(texts)) == len(texts), f"two scores have the same name: {', '.join(texts)}")
        return [self._scored_by(score) for score in self.scores]

    def _scored_by(self, score: Score) -> Detector:
        classifier, name = self.classifier, score.text.partition(":")[0]
        require(
            name not in NEEDS_THE_LOGITS_LEVEL
            or self.reader.logits is None
            or not is_log_softmax(self.survey.rows[self.reader.logits]),
            f"the model ends in a log-softmax, from which {name} cannot be computed; "
            "make it return the logits from before that layer",
        )
        self._used.clear()
        scorer = score.scorer(classifier)
        forward = _scored(classifier.run, scorer, classifier.classes)
        with torch.no_grad():
            forward(classifier.sample[:2])  # Whatever the score lacks shows now.
        clean_forward = _scored(self._clean_pass, scorer, classifier.classes)
        detector = self._detector(score.text, forward, clean_forward, score.is_users)
        own = {"score": digest(*score.identity, self.choice.features), **self._used}
        options = {"scores": [score.recorded]} if self.choice.scores else {}
        return replace(detector, identity=self.identity | own, options=options)

    def _detector(self, score: str, forward: Forward, clean_forward: Forward, is_users: bool = False) -> Detector:
        model, card = self.model, self.model.card
        knows_its_normalization = card or (model.classes is not None and not self.choice.normalize)
        return Detector(
            self.method or self.choice.name,
            score,
            despite_changes_in_place(forward, self.setting.sample) if model.is_users or is_users else forward,
            clean_forward,
            self.classifier.classes,
            self.identity,
            self.seen.bytes_per_image,
            self.classifier.head or (self.seen.head if self.reader.logits else None),
            family=card.family if card else None,
            about=self.about,
            notes=[f"training is unfinished, at update {card.updates}"] if card and not card.finished else [],
            taken=self._taken(),
            doubts=self._doubts(),
            logits_under=None if knows_its_normalization else self._logits_under,
        )

    def _logits_under(self, normalization: Normalization | None, images: Tensor) -> Tensor:
        other = replace(self.reader, model=PixelInput(self.model.network, normalization).to(images.device))
        return replace(self.classifier, network=other).logits(images)

    def _taken(self) -> dict[str, str]:
        reader, classes = self.reader, self.classifier.classes
        taken = self.model.shown | {"normalisation": str(self.model.normalization or "none")}
        if reader.logits is None:
            taken["logits"] = "none, since the model has no head"
        elif self._gives_its_own_score:
            taken["logits"] = "none; the model's one output is the score"
        else:
            source = "".join(f", from the layer {head}" for head in [self.survey.head_of(reader.logits)] if head)
            binary = ", as one logit for two classes" + " before its sigmoid" * (reader.sigmoid is not None)
            rejecting = f" and {self._outputs - classes} reject classes" * (self._outputs > classes)
            taken["logits"] = f"the model's {reader.logits}{source}{binary * reader.is_binary}"
            taken["classes"] = f"{classes} real{rejecting}"
        if self.classifier.reads_features and not isinstance(reader.features, InputError):
            with torch.no_grad():
                width = self.classifier.run(self.setting.sample[:1]).features.shape[1]
            taken["features"] = f"{reader.features}, {width} wide"
        return taken

    def _doubts(self) -> list[str]:
        if self._outputs > 1 and not self.reader.is_binary:
            assert self.reader.logits
            if self.survey.sigmoid_behind(self.reader.logits) is not None:
                return [
                    "the model ends in a sigmoid, which saturates; make it return the logits from before that layer"
                ]
        return []


def _scored(run: Callable[[Tensor], Pass], scorer: Scorer, classes: int) -> Forward:
    def forward(images: Tensor) -> Output:
        seen = run(images)
        with torch.autocast(images.device.type, enabled=False):
            return Output(scorer(seen), seen.outputs, classes)

    return forward


def _about(model: Model) -> dict[str, object]:
    about = {"network": model.name, "parameters": sum(part.numel() for part in model.network.parameters())}
    return about | ({"training data": model.card.suite} if model.card else {})
