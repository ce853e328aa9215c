"""The device, its precision, and the workers that `torchrun` started."""

import atexit
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import cache
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from oodarena.base.errors import InputError, require_choice

T = TypeVar("T")
PRECISIONS = ("auto", "float32", "reduced")
CPU_BATCH_BYTES = 256 << 20
CPU_BFLOAT16_FLAGS = ("avx512_bf16", "amx_bf16")


def choose_device(name: str | None) -> torch.device:
    """The named device. With no name, or one with no number, each worker gets an accelerator of its own."""
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    if accelerator is not None and name in (None, accelerator.type):
        name = f"{accelerator.type}:{int(os.environ.get('LOCAL_RANK', 0)) % torch.accelerator.device_count()}"
    try:
        device = torch.zeros(1, device=name or "cpu").device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(f"cannot use the device {name!r}: {str(error).splitlines()[0]}") from None
    if device.type != "cpu":
        torch.accelerator.set_device_index(device.index)
    return device


def describe_device(device: torch.device) -> str:
    if device.type == "cpu":
        return f"cpu ({torch.backends.cpu.get_cpu_capability()}, {torch.get_num_threads()} threads)"
    module = torch.get_device_module(device)
    return str(module.get_device_name(device)) if hasattr(module, "get_device_name") else device.type


def fitting_batch_size(bytes_per_image: int, device: torch.device) -> int:
    """On a CPU, larger batches only fall out of the cache. An accelerator gets a quarter of its memory."""
    room, most = (CPU_BATCH_BYTES, 128) if device.type == "cpu" else (_memory_of(device) // 4, 1024)
    return min(max(1 << max((room // bytes_per_image).bit_length() - 1, 0), 4), most)


def _memory_of(device: torch.device) -> int:
    """Apple's GPU shares the computer's memory, and reports only how much of it should be used."""
    return torch.mps.recommended_max_memory() if device.type == "mps" else torch.accelerator.get_memory_info(device)[1]


@cache
def has_native_bfloat16(device: torch.device) -> bool:
    """Where it is emulated, it is slower than float32."""
    if device.type == "cpu":
        capabilities = torch.cpu.get_capabilities()
        return torch.backends.mkldnn.is_available() and any(capabilities.get(flag) for flag in CPU_BFLOAT16_FLAGS)
    return device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)


def wants_reduced_precision(precision: str, device: torch.device) -> bool:
    """For training, which by default is the same on every CPU."""
    require_choice("precision", precision, PRECISIONS)
    return precision == "reduced" or (precision == "auto" and device.type != "cpu" and has_native_bfloat16(device))


@contextmanager
def full_float32() -> Iterator[None]:
    """Turn off TF32, bfloat16 and cuDNN's search for the fastest algorithm, and afterwards put back what was set.

    torch has old and new switches, and refuses to read an old one that disagrees with the new, so both are set.
    """
    backends: Any = torch.backends
    cudnn, onednn = backends.cudnn, backends.mkldnn
    new = (backends.cuda.matmul, cudnn.conv, cudnn.rnn, onednn.matmul, onednn.conv, onednn.rnn)
    with ExitStack() as undo:
        for switch in new:
            undo.callback(setattr, switch, "fp32_precision", switch.fp32_precision)
        with suppress(RuntimeError):
            undo.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
        for name, value in {"allow_tf32": False, "benchmark": False, "deterministic": True}.items():
            with suppress(RuntimeError):
                undo.callback(setattr, cudnn, name, getattr(cudnn, name))
            setattr(cudnn, name, value)
        torch.set_float32_matmul_precision("highest")
        for switch in new:
            switch.fp32_precision = "ieee"
        for device_type in ("cpu", "cuda", "mps"):
            undo.callback(torch.set_autocast_enabled, device_type, torch.is_autocast_enabled(device_type))
            torch.set_autocast_enabled(device_type, False)
        yield


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """For code that draws from torch's global generators, which are put back afterwards."""
    on_cpu = device.type == "cpu"
    with torch.random.fork_rng(devices=[] if on_cpu else [device], device_type=device.type):
        torch.default_generator.manual_seed(seed)
        if not on_cpu:
            torch.get_device_module(device).manual_seed(seed)
        yield


@dataclass(frozen=True)
class Workers:
    rank: int = 0
    count: int = 1

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def share(self, function: Callable[[], T]) -> T:
        """Run `function` on the leader alone; every worker gets its result, or its input error."""
        if self.count == 1:
            return function()
        outcome: list[Any] = [None]
        if self.leads:
            try:
                outcome = [function()]
            except InputError as error:
                outcome = [error]
        dist.broadcast_object_list(outcome)
        if isinstance(outcome[0], InputError):
            raise outcome[0]
        result: T = outcome[0]
        return result

    def gather(self, items: list[T]) -> list[T]:
        if self.count == 1:
            return items
        everyones: list[Any] = [None] * self.count
        dist.all_gather_object(everyones, items)
        return [item for share in everyones for item in share]

    def wait(self) -> None:
        if self.count > 1:
            dist.all_reduce(torch.zeros(1))  # A barrier on the CPU, which needs no device to be named.

    def mean(self, value: torch.Tensor) -> float:
        value = value.cpu().clone()
        if self.count > 1:
            dist.all_reduce(value)
        return float(value) / self.count


@contextmanager
def joined_workers(device: torch.device) -> Iterator[Workers]:
    if int(os.environ.get("WORLD_SIZE", 1)) == 1 or "RANK" not in os.environ:
        yield Workers()
        return
    if not dist.is_initialized():
        backends = {"cpu": "gloo", device.type: dist.get_default_backend_for_device(device)}
        # Workers wait for each other through downloads and whole attacks; torchrun ends them if one dies.
        dist.init_process_group(",".join(map(":".join, backends.items())), timeout=timedelta(days=1))
        # A second group would find the first one's stale addresses in torchrun's store, so this one stays open.
        atexit.register(lambda: dist.is_initialized() and dist.destroy_process_group())
    yield Workers(dist.get_rank(), dist.get_world_size())
