"""The device, its memory, its precision and its random numbers."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from typing import Any

import torch

from oodarena.base.errors import InputError, require_choice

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
