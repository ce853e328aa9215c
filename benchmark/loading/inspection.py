"""What a forward pass touches: its weights, its code, its last linear layer and its memory."""

import hashlib
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from types import CodeType, FrameType
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_forward_pre_hook
from torch.overrides import TorchFunctionMode

from oodarena.base.files import digest
from oodarena.loading.user_code import is_users_file


@dataclass(frozen=True)
class Inspection:
    weights: str
    code: str
    head: nn.Linear | None
    bytes_per_image: int


class _Recorder(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.read: dict[int, Tensor] = {}
        self.made: set[int] = set()
        self.bytes = 0

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        for value in (*args, *(kwargs or {}).values()):
            if isinstance(value, Tensor) and id(value) not in self.made:
                self.read[id(value)] = value
        result = func(*args, **(kwargs or {}))
        if isinstance(result, Tensor) and id(result) not in self.read:
            self.made.add(id(result))
            self.bytes += result.numel() * result.element_size()
        return result


@contextmanager
def before_each_module(hook: Callable[[nn.Module], object]) -> Iterator[None]:
    def call(module: nn.Module, inputs: object) -> None:
        hook(module)

    with register_module_forward_pre_hook(call):
        yield


@contextmanager
def _recording_code(codes: set[CodeType]) -> Iterator[None]:
    def record(frame: FrameType, event: str, argument: object) -> None:
        codes.add(frame.f_code)

    profiler = sys.getprofile()
    sys.setprofile(record)
    try:
        yield
    finally:
        sys.setprofile(profiler)


def borrow_modules(forward: Callable[[Tensor], object], images: Tensor, until: ExitStack) -> None:
    """Put each module that a plug-in calls in evaluation mode and on the device, and have `until` put it back."""
    seen: set[nn.Module] = set()

    def prepare(root: nn.Module) -> None:
        if root in seen:
            return
        seen.update(root.modules())
        for module in root.modules():
            until.callback(setattr, module, "training", module.training)
        root.eval()
        if (parameter := next(root.parameters(), None)) is not None and parameter.device != images.device:
            until.callback(root.to, parameter.device)
            root.to(images.device)

    with before_each_module(prepare), torch.no_grad():
        forward(images)


@torch.no_grad()
def inspect_pass(forward: Callable[[Tensor], object], images: Tensor) -> Inspection:
    modules: list[nn.Module] = []
    codes: set[CodeType] = set()
    copies = images.clone(), images.clone()  # Made outside the recorders, or the images would count as state.
    with _Recorder() as first:
        forward(copies[0])
    with before_each_module(modules.append), _Recorder() as second, _recording_code(codes):
        forward(copies[1])

    # A tensor that both passes read is state, whether or not a module owns it.
    state = {key: tensor for key, tensor in second.read.items() if key in first.read}
    state |= {id(tensor): tensor for module in modules for tensor in (*module.parameters(), *module.buffers())}
    own_code = sorted(
        _code_digest(code) for code in codes if is_users_file(code.co_filename) and code.co_name != "<module>"
    )
    return Inspection(
        weights=digest(sorted(map(_tensor_digest, state.values()))),
        code=digest(own_code, [f"{type(module).__name__}({module.extra_repr()})" for module in modules]),
        head=next((module for module in reversed(modules) if isinstance(module, nn.Linear)), None),
        bytes_per_image=max(second.bytes // len(images), images[0].numel() * 16),
    )


def _tensor_digest(tensor: Tensor) -> str:
    content = tensor.detach().cpu().flatten().contiguous().view(torch.uint8)
    return hashlib.sha256(content.numpy().data).hexdigest()


def _code_digest(code: CodeType) -> str:
    constants = [repr(value) for value in code.co_consts if not isinstance(value, CodeType | frozenset)]
    return digest(code.co_code.hex(), code.co_names, constants)
