"""Recognises a kink in a call to torch, however it is spelt.

Each reader takes the arguments of the functions that it is listed under, by torch's names for them.
"""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from oodarena.attacks.race.kinks import Choice, Curve, Hinges, Kink, Largest, Number, Pooling

Pair = int | Sequence[int]
CURVE = 0.35
"""About the width of the bend in GELU and its kin."""


class Comparison(NamedTuple):
    """What a mask knows of its making: it is set where `units` are above `place`, or else where they are below."""

    units: Tensor
    place: Number
    above: bool


def _varies(value: object) -> bool:
    return isinstance(value, Tensor) and value.requires_grad and value.ndim > 1


def _leaky(input: Tensor, negative_slope: Number = 0.01, inplace: bool = False) -> Kink:
    return Hinges(input, negative_slope, [(0, 1 - negative_slope)])


def _prelu(input: Tensor, weight: Tensor) -> Kink:
    return _leaky(input, weight.detach().view(-1, *[1] * (input.ndim - 2)).to(input.dtype))


def _rrelu(input: Tensor, lower: float = 1 / 8, upper: float = 1 / 3, training: bool = False, **_: Any) -> Kink:
    return _leaky(input, (lower + upper) / 2)


def _clamp(input: Tensor, min: Number | None = None, max: Number | None = None) -> Kink | None:
    ends = [(end, bend) for end, bend in ((min, 1), (max, -1)) if end is not None and not _is_infinite(end)]
    if not any(isinstance(end, Tensor) for end, _ in ends):
        return Hinges(input, int(ends[0][1] < 0), ends) if ends else None
    if len(ends) == 1:
        return _extreme(ends[0][1], input, ends[0][0])
    is_fixed = not any(isinstance(end, Tensor) and end.grad_fn for end, _ in ends)
    return Hinges(input, 0, ends) if is_fixed else None


def _is_infinite(end: Number) -> bool:
    return not isinstance(end, Tensor) and math.isinf(end)


def _extreme(sign: float, input: Tensor, other: Any = None, keepdim: bool = False, dim: Any = None) -> Kink | None:
    if isinstance(other, Tensor):
        lead = input.detach() - other.detach()
        return Choice(lead, input, other) if sign > 0 else Choice(lead, other, input, -1)
    axes = dim if other is None else other
    # The largest of a row of logits is the score's own affair, and the arms' targets see to it.
    if axes in (None, (), []) or input.ndim < 3:
        return None
    return Largest(input, (axes,) if isinstance(axes, int) else tuple(axes), sign)


def _pooling(
    input: Tensor,
    kernel_size: Pair,
    stride: Pair | None = None,
    padding: Pair = 0,
    dilation: Pair = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Kink | None:
    given = (kernel_size, stride or kernel_size, padding, dilation)
    pairs: Any = [(each, each) if isinstance(each, int) else (each[0], each[-1]) for each in given]
    axes: Any = list(zip(*pairs, strict=True))
    size, stride, padding, dilation = pairs
    pooled = partial(
        F.max_pool2d, kernel_size=size, stride=stride, padding=padding, dilation=dilation, ceil_mode=ceil_mode
    )
    return Pooling(input, pooled, axes) if input.ndim == 4 else None


def _adaptive_pooling(input: Tensor, output_size: Any, return_indices: bool = False) -> Kink | None:
    return Largest(input, (-2, -1)) if output_size in (1, (1, 1), [1, 1]) else None


def _curve(function: Callable[..., Tensor], input: Tensor, *args: Any, inplace: bool = False, **kwargs: Any) -> Kink:
    return Curve(input, lambda units: function(units, *args, **kwargs), CURVE)


def _softplus(input: Tensor, beta: float = 1, threshold: float = 20) -> Kink:
    return Curve(input, lambda units: F.softplus(units, beta, threshold), 2 * CURVE / abs(beta))


def _masked(units: Tensor, mask: Any, kept: bool) -> Kink | None:
    """`units` where the mask equals `kept`, and a constant elsewhere."""
    made = getattr(mask, "comparison", None)
    if made is None or made.units is not units or mask.shape != units.shape:
        return None
    return _clamp(units, made.place) if made.above == kept else _clamp(units, None, made.place)


def _product(input: Any, other: Any) -> Kink | None:
    return _masked(input, other, True) or _masked(other, input, True)


def _filled(input: Tensor, mask: Any, value: Any) -> Kink | None:
    return None if isinstance(value, Tensor) and value.requires_grad else _masked(input, mask, False)


def _where(condition: Tensor, input: Any, other: Any) -> Kink | None:
    if condition.is_floating_point():  # As a method, `where` has the condition second.
        condition, input = input, condition
    made = getattr(condition, "comparison", None)
    if made is None or not (made.units is input or made.units is other):
        return None
    kept, rest = (True, other) if made.units is input else (False, input)
    if not (isinstance(rest, Tensor) and rest.requires_grad):
        return _masked(made.units, condition, kept) if _fits(rest, made.units) else None
    # Only a straight branch may be followed past the place where it ends.
    if (
        rest.grad_fn is None
        or not rest.grad_fn.name().startswith(("Mul", "Div", "Neg"))
        or rest.shape != condition.shape
    ):
        return None
    return Choice(made.units.detach() - made.place, *((input, other) if made.above else (other, input)))


def _fits(constant: Any, units: Tensor) -> bool:
    return not isinstance(constant, Tensor) or torch.broadcast_shapes(constant.shape, units.shape) == units.shape


READERS: dict[str, Callable[..., Kink | None]] = {
    "relu": lambda input, inplace=False: Hinges(input, 0, [(0, 1)]),
    "relu6": lambda input, inplace=False: _clamp(input, 0, 6),
    "leaky_relu": _leaky,
    "prelu": _prelu,
    "rrelu": _rrelu,
    "threshold": lambda input, threshold, value, inplace=False: _clamp(input, threshold),
    "hardtanh": lambda input, min_val=-1, max_val=1, inplace=False: _clamp(input, min_val, max_val),
    "hardsigmoid": lambda input, inplace=False: Hinges(input, 0, [(-3, 1 / 6), (3, -1 / 6)]),
    **dict.fromkeys(("abs", "absolute"), lambda input: _leaky(input, -1)),
    **dict.fromkeys(("clamp", "clip", "clamp_min"), _clamp),
    "clamp_max": lambda input, max: _clamp(input, None, max),
    **dict.fromkeys(("maximum", "fmax", "max", "amax"), partial(_extreme, 1)),
    **dict.fromkeys(("minimum", "fmin", "min", "amin"), partial(_extreme, -1)),
    **dict.fromkeys(("max_pool2d", "max_pool2d_with_indices"), _pooling),
    **dict.fromkeys(("adaptive_max_pool2d", "adaptive_max_pool2d_with_indices"), _adaptive_pooling),
    **{
        name: partial(_curve, getattr(F, name)) for name in ("gelu", "silu", "mish", "hardswish", "elu", "celu", "selu")
    },
    "softplus": _softplus,
    **dict.fromkeys(("mul", "rmul", "imul", "multiply"), _product),
    **dict.fromkeys(("masked_fill", "setitem"), _filled),
    "where": _where,
}
COMPARISONS = {"gt": True, "ge": True, "greater": True, "lt": False, "le": False, "less": False}
CASTS = {"to", "type", "type_as", "float", "detach"}


@lru_cache(1024)
def _plain(name: str) -> str:
    """One name for a function, its method, its operator, its in-place form and its overloads."""
    return name.partition(".")[0].strip("_")


def kink_in(func: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Kink | None:
    reader = READERS.get(_plain(getattr(func, "__name__", "")))
    if reader is None or not torch.is_grad_enabled() or not any(map(_varies, (*args, *kwargs.values()))):
        return None
    try:
        return reader(*args, **kwargs)
    except TypeError:  # A form that no reader knows, such as one with `out`, keeps its exact slope.
        return None


def note_comparison(func: Callable[..., Any], args: Sequence[Any], result: Any) -> Any:
    """Lets a mask remember the comparison that made it, since `x * (x > 0)` is a ReLU too."""
    name = _plain(getattr(func, "__name__", ""))
    if name in COMPARISONS and len(args) == 2 and _varies(args[0]) and isinstance(args[1], int | float):
        result.comparison = Comparison(args[0], args[1], COMPARISONS[name])
    elif name in CASTS and args and hasattr(args[0], "comparison") and isinstance(result, Tensor):
        result.comparison = args[0].comparison  # type: ignore[attr-defined]
    return result
