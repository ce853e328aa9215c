"""Float64 where the device has it. Apple's has not."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor


def precise(tensor: Tensor) -> Tensor:
    try:
        return tensor.double()
    except TypeError:
        return tensor.float()


def precise_beside(other: Tensor, values: NDArray[Any]) -> Tensor:
    """The values on `other`'s device."""
    has_float64 = precise(other.new_empty(0)).dtype == torch.float64
    return torch.from_numpy(values.astype(np.float64 if has_float64 else np.float32)).to(other.device)
