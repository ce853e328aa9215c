"""What a forward pass touches: its weights, its code, its last linear layer and its memory."""

import dis
import hashlib
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from types import CodeType, FrameType, ModuleType
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_forward_pre_hook
from torch.overrides import TorchFunctionMode

from oodarena.base.files import digest
from oodarena.loading.fingerprints import modules_fingerprint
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
def _recording_code(codes: dict[CodeType, dict[str, Any]]) -> Iterator[None]:
    def record(frame: FrameType, event: str, argument: object) -> None:
        codes[frame.f_code] = frame.f_globals

    profiler = sys.getprofile()
    sys.setprofile(record)
    try:
        yield
    finally:
        # cProfile leaves an object here that is no function.
        getattr(profiler, "enable", partial(sys.setprofile, profiler))()


@torch.no_grad()
def inspect_pass(forward: Callable[[Tensor], object], images: Tensor) -> Inspection:
    modules: list[nn.Module] = []
    codes: dict[CodeType, dict[str, Any]] = {}
    copies = images.clone(), images.clone()  # Made outside the recorders, or the images would count as state.
    with _Recorder() as first:
        forward(copies[0])
    with before_each_module(modules.append), _Recorder() as second, _recording_code(codes):
        forward(copies[1])

    # A tensor that both passes read is state, whether or not a module owns it.
    state = {key: tensor for key, tensor in second.read.items() if key in first.read}
    state |= {id(tensor): tensor for module in modules for tensor in (*module.parameters(), *module.buffers())}
    files = set(filter(is_users_file, {code.co_filename for code in codes}))
    own = {code: names for code, names in codes.items() if code.co_filename in files and code.co_name != "<module>"}
    layers = [f"{type(module).__name__}({module.extra_repr()})" for module in modules]
    return Inspection(
        weights=digest(sorted(map(_tensor_digest, state.values()))),
        code=digest(sorted(map(_code_digest, own, own.values())), layers, modules_fingerprint(_users_modules(own))),
        head=next((module for module in reversed(modules) if isinstance(module, nn.Linear)), None),
        bytes_per_image=max(second.bytes // len(images), images[0].numel() * 16),
    )


def _tensor_digest(tensor: Tensor) -> str:
    content = tensor.detach().cpu().flatten().contiguous().view(torch.uint8)
    return hashlib.sha256(content.numpy().data).hexdigest()


def _code_digest(code: CodeType, names: dict[str, Any]) -> str:
    """With the plain values that it reads from its module, as after `from limits import INK` in a script."""
    constants = [repr(value) for value in code.co_consts if not isinstance(value, CodeType | frozenset)]
    changed = {step.argval for step in dis.get_instructions(code) if step.opname == "STORE_GLOBAL"}
    read = [names[name] for name in code.co_names if name in names and name not in changed]
    return digest(code.co_code.hex(), code.co_names, constants, [repr(value) for value in read if _is_plain(value)])


def _is_plain(value: object) -> bool:
    return all(map(_is_plain, value)) if isinstance(value, tuple) else isinstance(value, int | float | str)


def _users_modules(codes: dict[CodeType, dict[str, Any]]) -> list[ModuleType]:
    """Those that this code is in or names. The calling script is left out, since most edits to it decide nothing."""
    found = [
        module
        for code, names in codes.items()
        for module in (sys.modules.get(names.get("__name__", "")), *map(names.get, code.co_names))
        if isinstance(module, ModuleType) and module.__name__ not in ("__main__", "__mp_main__")
    ]
    return [module for module in set(found) if is_users_file(getattr(module, "__file__", None) or "<frozen")]
