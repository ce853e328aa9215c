"""From each of torch's basic (ATen) operations to nodes. A rule raises ValueError for a use that it cannot serve."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from oodarena.detectors.bounds import curves, logits
from oodarena.detectors.bounds.affine import Average, Convolution, Dense, Sum
from oodarena.detectors.bounds.curves import Curve
from oodarena.detectors.bounds.graph import Node, applied, scaled
from oodarena.detectors.bounds.reductions import LogSumExp, Maximum
from oodarena.detectors.bounds.units import Units, the_same_for_all


@dataclass(frozen=True)
class Call:
    arguments: dict[str, Any]
    """By their names in the operation's schema, with defaults filled in."""
    units: Units

    def __getitem__(self, name: str) -> Any:
        return self.arguments[name]

    def varies(self, value: object) -> bool:
        return isinstance(value, Tensor) and self.units.vary(value)

    def node(self, name: str = "self") -> Node:
        return self.units.read(self[name])

    def constant(self, value: Tensor | float) -> Tensor:
        if self.varies(value):
            raise ValueError("with two operands that both depend on the image")
        return torch.as_tensor(value, dtype=torch.float32, device=self.units.device).detach().clone()

    def per_unit(self, value: Tensor | float, shape: Sequence[int]) -> Tensor:
        """A constant that broadcasts to `shape`, without the images' dimension."""
        constant = self.constant(value)
        return the_same_for_all(constant) if constant.ndim == len(shape) else constant


Rule = Callable[[Call], Node]


def _operands(call: Call) -> tuple[Node | Tensor, Node | Tensor]:
    pair = call["self"], call["other"]
    shape = torch.broadcast_shapes(*(value.shape for value in pair if isinstance(value, Tensor)))
    x, y = (
        call.units.read(value.expand(shape)) if call.varies(value) else call.per_unit(value, shape) for value in pair
    )
    return x, y


def _weighted_sum(x: Node | Tensor, y: Node | Tensor, factor: float) -> Node:
    if isinstance(x, Node):
        return applied(Sum(factor), x, y) if isinstance(y, Node) else scaled(x, 1, factor * y)
    assert isinstance(y, Node)
    return scaled(y, factor, x)


def _product(call: Call) -> Node:
    x, y = sorted(_operands(call), key=lambda operand: isinstance(operand, Tensor))
    if not isinstance(x, Node) or isinstance(y, Node):
        raise ValueError("with two operands that both depend on the image")
    return scaled(x, y)


def _quotient(call: Call) -> Node:
    x, y = _operands(call)
    if not isinstance(x, Node) or isinstance(y, Node) or call.arguments.get("rounding_mode"):
        raise ValueError("with rounding, or by something that depends on the image")
    return scaled(x, 1 / y)


def _batch_norm(call: Call) -> Node:
    if call.arguments.get("training") or call["running_mean"] is None:
        raise ValueError("with the statistics of the batch")
    node = call.node("input")
    mean, variance, weight, bias = (
        call.constant(default if call[name] is None else call[name]).view(-1, *[1] * (len(node.shape) - 1))
        for name, default in (("running_mean", 0), ("running_var", 1), ("weight", 1), ("bias", 0))
    )
    gain = weight / (variance + call["eps"]).sqrt()
    return scaled(node, gain, bias - mean * gain, bias.abs() + (mean * gain).abs())


def _convolution(call: Call) -> Node:
    if call["transposed"]:
        raise ValueError("in its transposed form")
    weight = call.constant(call["weight"])
    bias = weight.new_zeros(len(weight)) if call["bias"] is None else call.constant(call["bias"])
    stride, padding, dilation = (_each(call[name], weight.ndim - 2) for name in ("stride", "padding", "dilation"))
    layer = Convolution(weight, bias, stride=stride, padding=padding, dilation=dilation, groups=call["groups"])
    return applied(layer, call.node("input"))


def _dense(call: Call, x: Tensor, matrix: Tensor, bias: Tensor | float = 0, factor: float = 1) -> Node:
    if call.varies(matrix):
        raise ValueError("with a right-hand operand that depends on the image")
    images, width, rows = call.units.images, x.shape[-1], x.shape[:-1].numel()
    if rows % images:
        raise ValueError("across the images of a batch")
    shape = (images, width) if rows == images else (images, -1, width)
    node = call.units.read(x, arrange=lambda each: each.reshape(shape))
    weight = call.constant(the_same_for_all(matrix) if matrix.ndim == 3 else matrix).reshape(width, -1)
    weight = factor * weight.T.contiguous()
    return applied(Dense(weight, call.per_unit(bias, x.shape).expand(len(weight))), node)


def _over_dimensions(call: Call) -> Node:
    """The input, with the dimensions to reduce made into one, and put right after the images'."""
    x, dim = call["self"], call.arguments.get("dim")
    dims = sorted(each % x.ndim for each in ([dim] if isinstance(dim, int) else dim or [0]))
    if dims[0] == 0:
        raise ValueError("across the images of a batch")
    places = tuple(range(1, len(dims) + 1))
    return call.units.read(x, arrange=lambda each: each.movedim(tuple(dims), places).flatten(1, len(dims)))


def _total(call: Call, reduce: Callable[[Tensor, int], Tensor]) -> Node:
    node = _over_dimensions(call)
    return applied(Average(lambda x: reduce(x, 1), node.shape[0]), node)


def _row_of_logits(call: Call) -> Node:
    if call["self"].ndim != 2:
        raise ValueError("over anything but a row of logits")
    return _over_dimensions(call)


def _side_by_side(call: Call) -> Node:
    return call.units.read(
        call["self"], call["other"], arrange=lambda *two: torch.stack(torch.broadcast_tensors(*two), 1)
    )


def _each(values: Sequence[int], sides: int = 2) -> list[int]:
    """One value may stand for every side."""
    return (list(values) * sides)[:sides]


def _max_over_windows(call: Call, windows: Sequence[Sequence[Sequence[int]]]) -> Node:
    """`windows` lists, for the rows and for the columns, the places that each output covers."""
    rows, columns = (
        torch.tensor([[*window, *[window[0]] * (max(map(len, side)) - len(window))] for window in side]).T
        for side in windows
    )
    if call["self"].ndim != 4:
        raise ValueError("on a tensor that is not a batch of images")

    def arrange(x: Tensor) -> Tensor:
        return x[:, :, rows[:, None, :, None], columns[None, :, None, :]].flatten(2, 3).transpose(1, 2)

    return applied(Maximum(), call.units.read(call["self"], arrange=arrange))


def _max_pool(call: Call) -> Node:
    settings = [_each(call[name] or call["kernel_size"]) for name in ("kernel_size", "stride", "padding", "dilation")]
    sizes = call["self"].shape[-2:]
    outputs = torch.ops.aten.max_pool2d(torch.zeros(1, *sizes), *settings, call["ceil_mode"]).shape[1:]
    windows = [
        [[at for step in range(kernel) if 0 <= (at := out * stride - pad + step * gap) < size] for out in range(count)]
        for size, count, kernel, stride, pad, gap in zip(sizes, outputs, *settings, strict=True)
    ]
    return _max_over_windows(call, windows)


def _adaptive_max_pool(call: Call) -> Node:
    windows = [
        [range(out * size // count, -(-(out + 1) * size // count)) for out in range(count)]
        for size, count in zip(call["self"].shape[-2:], call["output_size"], strict=True)
    ]
    return _max_over_windows(call, windows)


def _average_pool(call: Call) -> Node:
    _, *settings = call.arguments.values()
    if (call["divisor_override"] or 1) < 0:
        raise ValueError("with a negative divisor")
    return applied(Average(lambda x: F.avg_pool2d(x, *settings), math.prod(_each(call["kernel_size"]))), call.node())


def _adaptive_average_pool(call: Call) -> Node:
    node, size = call.node(), call["output_size"]
    fan = math.prod(max(old, new) // min(old, new) + 2 for old, new in zip(node.shape[-2:], size, strict=True))
    return applied(Average(lambda x: F.adaptive_avg_pool2d(x, size), fan), node)


def _curve(make: Callable[[Call], Curve]) -> Rule:
    return lambda call: applied(make(call), call.node())


def _plain_curve(curve: Curve) -> Rule:
    return lambda call: applied(curve, call.node())


def _clamp(call: Call, low: str = "min", high: str = "max") -> Curve:
    ends = [call.arguments.get(name) for name in (low, high)]
    if any(isinstance(end, Tensor) for end in ends):
        raise ValueError("with tensors for limits")
    return curves.clamp(*ends)


RULES: dict[str, Rule] = {
    "convolution": _convolution,
    "_convolution": _convolution,
    **dict.fromkeys(("mm", "bmm"), lambda call: _dense(call, call["self"], call["mat2"])),
    "mv": lambda call: _dense(call, call["self"], call["vec"]),
    "addmm": lambda call: _dense(
        call, call["mat1"], call["mat2"], call["beta"] * call.constant(call["self"]), call["alpha"]
    ),
    "add": lambda call: _weighted_sum(*_operands(call), call["alpha"]),
    "sub": lambda call: _weighted_sum(*_operands(call), -call["alpha"]),
    "rsub": lambda call: _weighted_sum(*_operands(call)[::-1], -call["alpha"]),
    "neg": lambda call: scaled(call.node(), -1),
    "mul": _product,
    "div": _quotient,
    "native_batch_norm": _batch_norm,
    "_native_batch_norm_legit_no_training": _batch_norm,
    "cudnn_batch_norm": lambda call: _batch_norm(Call(call.arguments | {"eps": call["epsilon"]}, call.units)),
    "avg_pool2d": _average_pool,
    "_adaptive_avg_pool2d": _adaptive_average_pool,
    "max_pool2d_with_indices": _max_pool,
    "adaptive_max_pool2d": _adaptive_max_pool,
    "sum": lambda call: _total(call, torch.sum),
    "mean": lambda call: _total(call, torch.mean),
    "logsumexp": lambda call: applied(LogSumExp(), _over_dimensions(call)),
    **dict.fromkeys(("max", "amax"), lambda call: applied(Maximum(), _over_dimensions(call))),
    **dict.fromkeys(("min", "amin"), lambda call: logits.minimum(_over_dimensions(call))),
    "maximum": lambda call: applied(Maximum(), _side_by_side(call)),
    "minimum": lambda call: logits.minimum(_side_by_side(call)),
    "_softmax": lambda call: logits.softmax(_row_of_logits(call)),
    "_log_softmax": lambda call: logits.log_softmax(_row_of_logits(call)),
    **{name: _plain_curve(curve) for name, curve in curves.CURVES.items()},
    **dict.fromkeys(("clamp", "clamp_min", "clamp_max"), _curve(_clamp)),
    "hardtanh": _curve(lambda call: _clamp(call, "min_val", "max_val")),
    "leaky_relu": _curve(lambda call: curves.leaky_relu(call.constant(call["negative_slope"]))),
    "_prelu_kernel": _curve(lambda call: curves.leaky_relu(call.per_unit(call["weight"], call["self"].shape))),
    "elu": _curve(lambda call: curves.elu(call["alpha"], call["scale"], call["input_scale"])),
    "celu": _curve(lambda call: curves.elu(call["alpha"], 1, 1 / call["alpha"])),
    "gelu": _curve(lambda call: curves.gelu(call["approximate"])),
    "softplus": _curve(lambda call: curves.softplus(call["beta"], call["threshold"])),
}
"""By name, whatever the overload, and in place or not. Each gives the first result only."""
