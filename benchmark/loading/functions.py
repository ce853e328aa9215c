"""Any function from images to scores, as a detector."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn

from oodarena.attacks.losses import Output
from oodarena.attacks.masking.straight_through import joined
from oodarena.base.errors import require
from oodarena.base.files import digest
from oodarena.detectors.detector import Detector, Forward
from oodarena.detectors.networks.build import PixelInput
from oodarena.detectors.networks.names import parse_normalization
from oodarena.loading.choice import DetectorChoice
from oodarena.loading.inspection import before_each_module, inspect_pass
from oodarena.loading.outputs import as_logits
from oodarena.loading.plug_ins import OWN_SCORE, as_scores, despite_changes_in_place
from oodarena.loading.setting import Setting
from oodarena.loading.user_code import running
from oodarena.loading.user_objects import users_object


def function_detector(choice: DetectorChoice, setting: Setting, borrowed: ExitStack) -> Detector:
    (function, source), sample = users_object(choice.plug_in, "detector"), setting.sample
    require(callable(function), f"the detector is a {type(function).__name__}; it must be a function of images")
    normalization = parse_normalization(choice.normalize or "none", sample.shape[1])
    forward = _forward(function, PixelInput(nn.Identity(), normalization).to(sample.device), choice.classes)
    if any(base.__module__.startswith("pytorch_ood.") for base in type(function).__mro__):
        require(
            type(function).__name__ != "OpenMax",
            "pytorch-ood's OpenMax measures distances only to the classes that are predicted in a batch, so an image's "
            "score depends on its batch mates. Give a function that calls it on one image at a time",
        )
        # Its fitted tensors lie outside its model, and most of its detectors detach their scores.
        borrowed.callback(function.to, function.device or "cpu")
        function.to(sample.device)
        forward = joined(forward)
    modules = _borrow_modules(forward, setting, borrowed)
    seen = inspect_pass(forward, sample)
    with torch.no_grad():
        classes = forward(sample).classes
    identity = {"weights": seen.weights, "model code": digest(seen.code, source), "classes": str(classes)}
    taken = {"normalisation": str(normalization or "none")}
    taken |= {"logits": "the second thing that it returns", "classes": f"{classes} real"} if classes else {}
    if any(module.training for module in modules):
        taken["dropout"] = "left on, as the detector has it; call .eval() on your model if that is not meant"
        identity["model code"] = digest(identity["model code"], sum(module.training for module in modules))
    parameters = sum(part.numel() for part in {part for module in modules for part in module.parameters(False)})
    forward = despite_changes_in_place(forward, sample)
    about: dict[str, object] = {"parameters": parameters} if parameters else {}
    return Detector(
        choice.name,
        OWN_SCORE,
        forward,
        forward,
        classes,
        identity,
        seen.bytes_per_image,
        seen.head,
        None,
        about,
        [],
        taken,
    )


def _forward(function: Callable[[Tensor], Any], prepare: Callable[[Tensor], Tensor], classes: int | None) -> Forward:
    """`function` returns one score for each image, or a pair of those and logits."""

    def forward(images: Tensor) -> Output:
        with running("the detector"):
            returned = function(prepare(images))
        is_pair = isinstance(returned, tuple) and len(returned) == 2
        score = as_scores(returned[0] if is_pair else returned, images, "the detector")
        if not is_pair:
            return Output(score)
        logits = as_logits(getattr(returned[1], "logits", returned[1]), len(images))
        return Output(score, logits, min(classes or logits.shape[1], logits.shape[1]))

    return forward


def _borrow_modules(forward: Forward, setting: Setting, until: ExitStack) -> set[nn.Module]:
    """Put each module that a plug-in calls in evaluation mode and on the device, and have `until` put it back."""
    seen, device = set[nn.Module](), setting.sample.device

    def prepare(root: nn.Module) -> None:
        if root in seen:
            return
        fresh = [module for module in root.modules() if module not in seen]
        seen.update(fresh)
        dropping = [module for module in root.modules() if module.training and _drops(module)]
        for module in fresh:
            until.callback(setattr, module, "training", module.training)
        root.eval()
        for module in dropping * setting.keeps_dropout:
            module.training = True
        if (parameter := next(root.parameters(), None)) is not None and parameter.device != device:
            until.callback(root.to, parameter.device)
            root.to(device)

    with before_each_module(prepare), torch.no_grad():
        forward(setting.sample)
    return seen


def _drops(module: nn.Module) -> bool:
    """Whether it is a dropout layer, or calls dropout itself while it is in training mode."""
    if isinstance(module, torch.jit.ScriptModule):
        return "drop" in getattr(module, "original_name", "").lower()
    names = getattr(getattr(type(module).forward, "__code__", None), "co_names", ())
    return "training" in names and any("drop" in name.lower() for name in names)
