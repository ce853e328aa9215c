"""Reads what `torch.save` wrote, and never runs code from it."""

import argparse
import pickle
import re
import warnings
from collections import OrderedDict
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from oodarena.base.errors import InputError

TENSOR_BUILDERS = ("_rebuild_tensor_v2", "_rebuild_tensor_v3", "_rebuild_parameter")
PLAIN_DATA = re.compile(
    r"(builtins|__builtin__)\.(list|dict|set|frozenset|tuple|int|long|float|complex|str|bytes|bytearray|range|slice)"
    r"|collections\.(defaultdict|deque|Counter)|_codecs\.encode|argparse\.Namespace|types\.SimpleNamespace"
    r"|datetime\.\w+|pathlib(\._local)?\.\w*Path|torch\.(Size|device)|torch\.torch_version\.TorchVersion"
    r"|numpy\.(dtype|ndarray|dtypes\.\w+|_?core\.(multiarray\.(scalar|_reconstruct)|numeric\._frombuffer))"
)
"""What training scripts keep beside the weights: options, histories and metrics."""


class _Refused(pickle.UnpicklingError):
    pass


class _StandIn(dict[Any, Any]):
    """Takes the place of plain data, which is never needed, and keeps any entries, which may be weights."""

    def _ignore(self, *values: object) -> None:
        pass

    __init__ = __setstate__ = append = extend = _ignore


class _Unpickler(pickle.Unpickler):
    """Builds tensors and ordered dicts. Every other name is a stand-in or is refused."""

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("collections", "OrderedDict"):
            return OrderedDict
        # Fresh wrappers, since a pickle can set attributes on whatever it is given.
        if module == "torch._utils" and name in TENSOR_BUILDERS:
            return partial(getattr(torch._utils, name))
        if module == "torch" and isinstance(vars(torch).get(name), torch.dtype):
            return vars(torch)[name]
        if PLAIN_DATA.fullmatch(f"{module}.{name}"):
            return type(name, (_StandIn,), {})
        raise _Refused(f"{module}.{name}")


def unpickled(path: Path) -> Any:
    try:
        with warnings.catch_warnings(action="ignore"):
            try:
                return _by_torch(path)
            except pickle.UnpicklingError:
                # torch's own safe reader knows neither protocol 4 nor a defaultdict.
                reader = SimpleNamespace(
                    __name__="", Unpickler=_Unpickler, load=lambda file, **_: _Unpickler(file).load()
                )
                return torch.load(path, map_location="cpu", pickle_module=reader, weights_only=False)
    except _Refused as error:
        raise InputError(
            f"{path} holds an object ({error}) that would run code when loaded, so it is refused. "
            "In the code that made it, save the weights alone: torch.save(model.state_dict(), FILE)"
        ) from None
    except OSError as error:
        raise InputError(f"cannot read the checkpoint {path}: {error.strerror or error}; is it cut short?") from None
    except Exception:
        raise InputError(
            f"{path} is cut short, damaged or not a state dict from torch.save; load TorchScript through --model"
        ) from None


def _by_torch(path: Path) -> Any:
    """This raises RuntimeError for TorchScript and for tar files, which therefore never reach the other reader."""
    scalar, array = np.float64(0).__reduce__()[0], np.empty(0).__reduce__()[0]
    plain_data: list[Any] = [argparse.Namespace, np.dtype, np.ndarray, scalar, array]
    plain_data += [(scalar, "numpy.core.multiarray.scalar"), (array, "numpy.core.multiarray._reconstruct")]
    plain_data += [type(np.dtype(code)) for code in "?bhilqBHILQefd"]
    with torch.serialization.safe_globals(plain_data):
        return torch.load(path, map_location="cpu", weights_only=True)
