"""A network as scores see it: logits, features and the last linear layer."""

import hashlib
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from oodarena.detectors.expect import expect
from oodarena.detectors.networks.build import PixelInput


class Pass(NamedTuple):
    images: Tensor
    logits: Tensor
    """All K+V outputs."""
    features: Tensor
    """Empty unless a score asked for features."""


class TrainingFeatures(NamedTuple):
    features: Tensor
    labels: Tensor


Scorer = Callable[[Pass], Tensor]


def as_logits(output: Any, count: int) -> Tensor:
    """The logits in what a model returned: a tensor, a tuple that starts with them, or something with `logits`."""
    if isinstance(output, dict):
        output = output.get("logits", output)
    output = output[0] if isinstance(output, tuple | list) else getattr(output, "logits", output)
    expect(isinstance(output, Tensor), f"the model returned a {type(output).__name__}, where logits are needed")
    expect(
        output.ndim and len(output) == count and output.shape[2:].numel() == 1,
        f"the model returned a tensor of {list(output.shape)} for {count} images; it must return one row for each",
    )
    logits: Tensor = output.reshape(count, -1)
    return logits.to(torch.promote_types(logits.dtype, torch.float32))


@dataclass
class Classifier:
    model: PixelInput
    sample: Tensor
    """A few ID images, to check assumptions on."""
    classes: int = 0
    head: nn.Linear | None = None
    feature_layer: str | None = None
    fit: Callable[["Classifier"], TrainingFeatures] | None = None
    reads_features: bool = False
    guard: Callable[[], AbstractContextManager[object]] = nullcontext
    _remembered: dict[bytes, tuple[Tensor, Tensor]] = field(default_factory=dict)

    def logits(self, images: Tensor) -> Tensor:
        with self.guard():
            return as_logits(self.model(images), len(images))

    def run(self, images: Tensor) -> Pass:
        if not self.reads_features:
            return Pass(images, self.logits(images), images.new_empty(0))
        seen: list[Any] = []
        with self._tapped_layer.register_forward_hook(
            lambda module, inputs, output: seen.append(output if self.feature_layer else inputs[0])
        ):
            logits = self.logits(images)
        expect(
            seen and isinstance(seen[-1], Tensor) and len(seen[-1]) == len(images) and seen[-1].ndim > 1,
            f"the layer {self.feature_layer or 'before the head'} gives no features for each image; "
            "choose other --features",
        )
        features = seen[-1].mean((2, 3)) if seen[-1].ndim == 4 else seen[-1].flatten(1)
        return Pass(images, logits, features.float())

    def run_once(self, images: Tensor) -> Pass:
        """Like `run`, but remembered, so that several scores share one pass over the clean images."""
        key = hashlib.sha256(images.cpu().contiguous().numpy().data).digest()
        if key not in self._remembered:
            self._remembered[key] = self.run(images)[1:]
        return Pass(images, *self._remembered[key])

    @cached_property
    def training(self) -> TrainingFeatures:
        if self.fit is None:
            raise ValueError("this score is fitted on ID training images, and the suite has none; give --id-train")
        self.reads_features = True
        return self.fit(self)

    @cached_property
    def last_layer(self) -> tuple[Tensor, Tensor]:
        """The weight and bias that turn features into the K real logits."""
        self.reads_features = True
        complaint = "this score changes the input of the last linear layer, so that layer must give the model's output"
        if self.head is None:
            raise ValueError(f"{complaint}; the model has no nn.Linear")
        weight = self.head.weight.detach().float()
        bias = weight.new_zeros(len(weight)) if self.head.bias is None else self.head.bias.detach().float()
        with torch.no_grad():
            _, logits, features = self.run(self.sample)
        fits = features.shape[1] == weight.shape[1] and logits.shape[1] == len(weight)
        slack = 1e-2 * float(logits.abs().max())
        expect(
            fits and torch.allclose(features @ weight.T + bias, logits.float(), atol=slack),
            f"{complaint} from --features",
        )
        return weight[: self.classes], bias[: self.classes]

    @cached_property
    def _tapped_layer(self) -> nn.Module:
        layers = {name: layer for name, layer in self.model.network.named_modules() if name}
        layer = layers.get(self.feature_layer) if self.feature_layer else self.head
        if layer is None:
            cause = f"no layer {self.feature_layer!r}" if self.feature_layer else "no nn.Linear to take features from"
            raise ValueError(f"the model has {cause}; choose --features from {', '.join(list(layers)[-12:])}")
        return layer
