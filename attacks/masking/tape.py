"""A record of the arithmetic between images and scores, taken below autograd.

Nothing that a detector says about its gradient reaches this level: not `detach`, `no_grad`, hooks or a custom
backward pass. Playing the record again gives the gradient of what was really computed.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from oodarena.attacks.masking.likeness import gain_over, joined_to

aten = torch.ops.aten
UNTAGGED_POINTWISE = {
    *("_to_copy", "bucketize", "floor_divide", "hardshrink", "hardswish", "log_sigmoid_forward", "masked_fill"),
    *("fake_quantize_per_tensor_affine_cachemask", "softshrink", "threshold"),
}


@dataclass(eq=False)
class Value:
    """A tensor that depends on the images."""

    is_real: bool = True
    """Whether it can carry a gradient, as masks and integers cannot."""
    root: "Value | None" = None
    """Where its pointwise stretch begins: each entry is a function of one entry of the root."""


class Step(NamedTuple):
    function: Callable[..., Any]
    args: Any
    kwargs: dict[str, Any]
    operands: list[Value]
    results: list[Value]


class Layout(NamedTuple):
    size: tuple[int, ...]
    stride: tuple[int, ...]
    offset: int

    @classmethod
    def of(cls, tensor: Tensor) -> "Layout":
        return cls(tuple(tensor.shape), tensor.stride(), int(tensor.storage_offset()))


@dataclass
class _Memory:
    """What one storage holds. Views and writes in place are followed by their address."""

    tensor: Tensor
    """Kept alive, so that the address is not used again."""
    layout: Layout
    views: dict[Layout, Value]


class Tape(TorchDispatchMode):
    """Where data leaves torch and something like it comes back, the two are joined as if by the identity.

    With `bypass`, so is every tensor that looks like the images, whatever was done on the way to it.
    """

    def __init__(self, images: Tensor, bypass: bool = False) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.images, self.bypass, self.source = images.clone(), bypass, Value()
        self.steps: list[Step] = []
        self._memory: dict[tuple[int, torch.dtype], _Memory] = {}
        self._latest: dict[torch.Size, Tensor] = {}
        self._joins = {self.source}
        self._fresh = {_address(images)}
        """Storages that this pass filled, other than from weights alone. Only those can be data that came back."""
        self._hold(images, self.source)

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Or the first use would import the compiler, which takes seconds.

    def read(self, tensor: Tensor) -> Value | None:
        if (memory := self._memory.get(_address(tensor))) is None:
            return None
        if (layout := Layout.of(tensor)) not in memory.views:
            whole = memory.views[memory.layout]
            if not whole.is_real:
                return None
            memory.views[layout] = self._add(viewed, whole, memory.layout, layout)
        return memory.views[layout]

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        tensors = tensors_among((args, kwargs))
        if func is aten.lift_fresh.default:  # Arrays and lists enter torch here.
            self._fresh.update(map(_address, tensors))
        is_fresh = not tensors or not self._fresh.isdisjoint(map(_address, tensors))
        result = self._recorded(func, args, kwargs or {}, tensors)
        (self._fresh.update if is_fresh else self._fresh.difference_update)(map(_address, tensors_among(result)))
        return result

    def _recorded(self, func: Any, args: Any, kwargs: dict[str, Any], tensors: list[Tensor]) -> Any:
        name = func.overloadpacket.__name__.removesuffix("_")
        # A gradient that a score takes for itself, as ODIN does, is held constant.
        in_backward = torch._C._current_graph_task_id() != -1
        if in_backward or name.endswith("_like") or name.startswith("new_") or torch.Tag.inplace_view in func.tags:
            return func(*args, **kwargs)
        if func.is_view and not name.startswith("view_as_"):
            self._operands(args[:1])
            result = func(*args, **kwargs)
            if isinstance(result, Tensor) and _is_real(result) and _address(result) in self._memory:
                self._latest[result.shape] = result
            return result

        target = kwargs.get("out", args[0] if args else None) if func._schema.is_mutable else None
        target = target if isinstance(target, Tensor) else None
        is_draw = torch.Tag.nondeterministic_seeded in func.tags and "dropout" not in name
        values = {} if is_draw else self._operands(tensors)
        is_pointwise = torch.Tag.pointwise in func.tags or name in UNTAGGED_POINTWISE or _is_lookup(func, args)
        root = _common_root(values, tensors, func) if is_pointwise else None
        if root is None and not any(value.is_real for value in values.values()):
            if target is not None:
                self._memory.pop(_address(target), None)
            return func(*args, **kwargs)

        def recorded(tensor: Tensor) -> Value | Tensor:
            return values.get(id(tensor)) or (tensor.clone() if tensor is target else tensor.detach())

        taped_args, taped_kwargs = tree_map_only(Tensor, recorded, (args, kwargs))
        around = None if target is None else self._around(target)
        result = func(*args, **kwargs)
        outputs = tensors_among(result)
        results = [Value(_is_real(output), root) for output in outputs]
        self.steps.append(
            Step(_saturating(func, kwargs) if root else func, taped_args, taped_kwargs, list(values.values()), results)
        )
        for output, value in zip(outputs, results, strict=True):
            if around and output is target:
                self._hold(_flat(output), self._add(_overwritten, *around, value, Layout.of(output)))
            elif output.numel() and (value.is_real or root):
                self._hold(output, value)
        return result

    def _operands(self, tensors: Sequence[Tensor]) -> dict[int, Value]:
        is_cut = not any(_address(tensor) in self._memory for tensor in tensors)
        joins = {id(each): self._join(each, is_cut) for each in tensors if each.is_floating_point()}
        return {id(each): value for each in tensors if (value := joins.get(id(each)) or self.read(each))}

    def _join(self, tensor: Tensor, is_cut: bool) -> Value | None:
        source: Value | None
        if self.bypass and tensor.shape == self.images.shape and self.read(tensor) not in self._joins:
            original, source = self.images, self.source
        elif is_cut and tensor.ndim > 1 and tensor.shape in self._latest and _address(tensor) in self._fresh:
            original, source = self._latest[tensor.shape], self.read(self._latest[tensor.shape])
        else:
            return None
        if source is None or (gain := gain_over(original, tensor)) is None:
            return None
        value = self._add(joined_to, source, tensor.detach().clone(), gain)
        self._joins.add(value)
        if _flat(tensor).numel() == tensor.numel():
            self._hold(tensor, value)
        return value

    def _around(self, target: Tensor) -> tuple[Value | Tensor] | None:
        """The rest of the storage, if `target` is only a part of it."""
        flat = _flat(target)
        if flat.numel() == target.numel() or not _is_real(target):
            return None
        return (self.read(flat) or flat.clone(),)

    def _add(self, function: Callable[..., Tensor], *args: Any) -> Value:
        result = Value()
        self.steps.append(Step(function, args, {}, [arg for arg in args if isinstance(arg, Value)], [result]))
        return result

    def _hold(self, tensor: Tensor, value: Value) -> None:
        layout = Layout.of(tensor)
        self._memory[_address(tensor)] = _Memory(tensor, layout, {layout: value})
        if value.is_real:
            self._latest[tensor.shape] = tensor


def tensors_among(nested: object) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(nested) if isinstance(leaf, Tensor)]


def _is_real(tensor: Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


def _address(tensor: Tensor) -> tuple[int, torch.dtype]:
    return (tensor.untyped_storage().data_ptr() if tensor.layout == torch.strided else 0), tensor.dtype


def _flat(tensor: Tensor) -> Tensor:
    return tensor.as_strided((tensor.untyped_storage().nbytes() // tensor.element_size(),), (1,), 0)


def _is_lookup(func: Any, args: Any) -> bool:
    return func is aten.index.Tensor and args[0].ndim == 1 and args[1][0].dtype != torch.bool


def _saturating(func: Any, kwargs: dict[str, Any]) -> Any:
    """A secant may reach past the end of a table, or of a byte."""
    if func is aten.index.Tensor:
        return lambda table, indices: table[indices[0].clamp(0, len(table) - 1)]
    if func is aten._to_copy.default and kwargs.get("dtype") == torch.uint8:
        return lambda values, **options: func(values.float().clamp(0, 255), **options)
    return func


def _common_root(values: dict[int, Value], tensors: list[Tensor], func: Any) -> Value | None:
    """A comparison follows its largest operand, so that a threshold may itself depend on the images."""
    if func is aten.index.Tensor and (id(tensors[0]) in values or tensors[1].min() < 0):
        return None
    if func.overloadpacket in (aten.gt, aten.ge, aten.lt, aten.le):
        tensors = [max(tensors, key=Tensor.numel)]
    roots = {value.root or value for tensor in tensors if (value := values.get(id(tensor)))}
    return roots.pop() if len(roots) == 1 else None


def viewed(whole: Tensor, stored: Layout, wanted: Layout) -> Tensor:
    if Layout.of(whole) != stored:
        extent = stored.offset + 1 + sum((n - 1) * step for n, step in zip(stored.size, stored.stride, strict=True))
        whole = _overwritten(whole.new_zeros(extent), whole, stored)
    return whole.as_strided(*wanted)


def _overwritten(flat: Tensor, part: Tensor, layout: Layout) -> Tensor:
    flat = flat.clone()
    flat.as_strided(*layout).copy_(part)
    return flat
