"""Experiments on a model that tell what each of its outputs is."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import cache, cached_property
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from oodarena.base.hardware import seeded
from oodarena.detectors.networks.build import PixelInput
from oodarena.loading.outputs import BeforeSigmoids, is_row_for_each, tensors_in
from oodarena.loading.user_code import ModelError, running

PRODUCTS = (F.linear, torch.matmul, Tensor.matmul, Tensor.__matmul__, torch.mm, Tensor.mm, torch.cdist)
HALF_PRECISION_SLACK = 2e-2


class _Watcher(BeforeSigmoids):
    def __init__(self) -> None:
        super().__init__()
        self.widths: list[tuple[int, int | None]] = []
        """What each weighted step read, and what it gave if it could be a head."""

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = super().__torch_function__(func, types, args, kwargs)
        if func in PRODUCTS and args and result.ndim:
            self.widths.append((args[0].shape[-1], result.shape[-1]))
        elif func is F.conv2d and len(args) > 1:
            is_dense = args[1].shape[2:].numel() == 1 or result.shape[2:].numel() == 1
            self.widths.append((args[0].shape[1], result.shape[1] if is_dense else None))
        return result


class Survey:
    """One watched pass over a few images, and further passes as questions come up."""

    def __init__(self, model: PixelInput, images: Tensor) -> None:
        self.model, self.images = model, images if len(images) > 1 else torch.cat([images, images.flip(3)])
        modules = dict(model.network.named_modules())
        self.layers = {name: one for name, one in modules.items() if not isinstance(one, torch.jit.ScriptModule)}
        self.is_opaque = len(self.layers) < len(modules)
        """TorchScript shows neither its layers nor its steps."""
        self.linear: dict[str, list[tuple[Tensor, Tensor]]] = {}
        """Each linear layer's inputs and outputs, in the order of their last calls."""
        self.head_of = cache(self._head_of)
        with ExitStack() as hooks, _Watcher() as self._watcher:
            for name, layer in self.layers.items():
                if isinstance(layer, nn.Linear):
                    hooks.enter_context(layer.register_forward_hook(self._noting(name)))
            self.returned = self._run(self.images)
        self.outputs = dict(tensors_in(self.returned))

    def _noting(self, name: str) -> Callable[..., None]:
        def note(layer: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
            if inputs and is_row_for_each(output, len(self.images)):
                self.linear[name] = [*self.linear.pop(name, []), (inputs[0].clone(), output.clone())]

        return note

    @torch.no_grad()
    def _run(self, images: Tensor) -> Any:
        with seeded(0, images.device), running("the model"):
            return self.model(images)

    @cached_property
    def rows(self) -> dict[str, Tensor]:
        """The outputs that have a row of real numbers for each image."""
        count = len(self.images)
        found = {name: tensor for name, tensor in self.outputs.items() if is_row_for_each(tensor, count)}
        found = {name: tensor for name, tensor in found.items() if tensor.is_floating_point()} or found
        return {name: tensor.reshape(count, -1).float() for name, tensor in found.items()}

    def width(self, output: str) -> int:
        return self.rows[output].shape[1]

    @cached_property
    def needs_pairs(self) -> bool:
        try:
            alone = dict(tensors_in(self._run(self.images[:1])))
        except ModelError:
            return True
        return any(name not in alone or alone[name].shape != self.outputs[name][:1].shape for name in self.rows)

    def _head_of(self, output: str) -> str | None:
        """The last linear layer that alone decides this output. One inside a residual block or a side head does not."""
        names, width = list(self.linear)[::-1], self.width(output)
        likely = [name for name in names if self.linear[name][-1][1].shape[1:].numel() == width]
        # Some of the last layer's outputs may be dropped or merged.
        last = [name for name in names[:1] if self._watcher.widths[-1][1] == self.linear[name][-1][1].shape[-1] > width]
        return next((name for name in (*likely, *last) if self._decides(name, output)), None)

    def _decides(self, layer: str, output: str) -> bool:
        """With the layer's output held at what it was, other images must give the same answer."""
        held = iter([result.clone() for _, result in self.linear[layer]])
        with self.layers[layer].register_forward_hook(lambda _, inputs, result: next(held, result)):
            again = dict(tensors_in(self._run(1 - self.images.flip(2))))[output]
        before = self.rows[output].nan_to_num(0, 0, 0)
        return bool(
            (again.reshape(before.shape).float().nan_to_num(0, 0, 0) - before).abs().max() <= 1e-5 * before.abs().max()
        )

    def may_be_logits(self, output: str) -> bool:
        """Features have a width that the network also reads inside. Logits come from a last step to a new width."""
        rows, widths = self.rows[output], self._watcher.widths
        is_rectified = (rows >= 0).all() and (rows == 0).any() and not is_softmax(rows)
        is_unit = ((rows.norm(dim=1) - 1).abs() < 1e-3).all() and not is_softmax(rows)
        if rows.shape[1] > 1 and (is_rectified or is_unit):
            return False
        is_new = rows.shape[1] in (given for _, given in widths) and rows.shape[1] not in (read for read, _ in widths)
        return self.is_opaque or rows.shape[1] == 1 or is_new or self.head_of(output) is not None

    def is_derived(self, output: str) -> bool:
        """Whether it is an earlier output again, or another output's softmax."""
        rows, names = self.rows[output], list(self.rows)
        others = [name for name in names if name != output and self.rows[name].shape == rows.shape]
        return any(
            names.index(name) < names.index(output)
            if torch.equal(other := self.rows[name], rows)
            else any(_close(rows, form) for form in (other.softmax(1), other.log_softmax(1), other.sigmoid()))
            for name in others
        )

    def feeds_a_layer(self, output: str) -> bool:
        return any(_close(self.rows[output], given) for calls in self.linear.values() for given, _ in calls)

    def sigmoid_behind(self, output: str) -> int | None:
        found = [
            index for index, given in enumerate(self._watcher.arguments) if _close(self.rows[output], given.sigmoid())
        ]
        return found[-1] if found else None


def _close(rows: Tensor, other: Tensor) -> bool:
    return rows.numel() == other.numel() and torch.allclose(rows, other.reshape(rows.shape).float(), atol=1e-6)


def is_softmax(rows: Tensor) -> bool:
    return rows.shape[1] > 1 and bool((rows >= 0).all() and ((rows.sum(1) - 1).abs() < HALF_PRECISION_SLACK).all())


def is_log_softmax(rows: Tensor) -> bool:
    return is_softmax(rows.exp())
