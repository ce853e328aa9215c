"""Float64 where the device has it. Apple's has not."""

from torch import Tensor


def precise(tensor: Tensor) -> Tensor:
    try:
        return tensor.double()
    except TypeError:
        return tensor.float()
