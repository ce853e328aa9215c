"""Watches one forward pass of a detector as it stands, and writes down what happens to the images."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only

from oodarena.detectors.bounds import vouching
from oodarena.detectors.bounds.box import Box, rounding
from oodarena.detectors.bounds.graph import Node, Pixels, applied, scaled
from oodarena.detectors.bounds.operation import Operation
from oodarena.detectors.bounds.rules import RULES, Call
from oodarena.detectors.bounds.units import CONSTANT, Unboundable, Units

COPIES = {
    *("clone", "cat", "stack", "repeat", "flip", "roll", "index", "_unsafe_index", "index_select", "gather"),
    *("pixel_shuffle", "pixel_unshuffle", "channel_shuffle", "reflection_pad2d", "replication_pad2d"),
    *("constant_pad_nd", "upsample_nearest2d", "_upsample_nearest_exact2d"),
}
"""Operations that only move the numbers of their first argument."""
VIEWS = {"_unsafe_view", "unsafe_split", "unsafe_chunk", "unsafe_split_with_sizes"}
"""Views that their schemas do not declare."""
CONSTANTS = {
    *("zeros_like", "ones_like", "full_like", "empty_like", "fill", "zero"),
    *("new_zeros", "new_ones", "new_full", "new_empty", "new_empty_strided"),
}
"""These read only the shape of their first argument."""
EXPORTS = {"numpy", "__array__", "tolist", "__dlpack__", "data_ptr"}
COMPOSITE = torch.DispatchKey.CompositeImplicitAutograd
PRECISIONS = (torch.float32, torch.float64)


@dataclass(eq=False)
class Vouched(Operation):
    rule: vouching.Rule
    shape: torch.Size

    def apply(self, *inputs: Tensor) -> Tensor:
        return self.interval(Box.between(inputs[0], inputs[0])).centre

    def interval(self, *inputs: Box) -> Box:
        given = inputs[0]
        lower, upper = (end.expand(len(given.lower), *self.shape) for end in self.rule(given.lower, given.upper))
        return Box.between(lower - rounding(16) * (1 + lower.abs()), upper + rounding(16) * (1 + upper.abs()))

    def doubt(self, given: Box) -> Tensor:
        return given.radius


class Tracer(TorchDispatchMode):
    def __init__(self, units: Units) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.units = units
        self.leaks: list[str] = []
        """Ways in which the images reached Python, where they may have steered anything."""
        self.in_vouched_part = False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, schema = kwargs or {}, func._schema
        name = func.overloadpacket.__name__.removesuffix("_") if func.namespace == "aten" else func.name()
        if torch._C._dispatch_has_kernel_for_dispatch_key(func.name(), COMPOSITE):
            # Under inference mode, operations that are made of others arrive whole.
            with self:
                return func._op_dk(COMPOSITE, *args, **kwargs)
        if (func.is_view or name in VIEWS or torch.Tag.inplace_view in func.tags) and name != "resize":
            return func(*args, **kwargs)
        arguments = {each.name: each.default_value for each in schema.arguments}
        arguments |= dict(zip(arguments, args, strict=False)) | kwargs
        written = [arguments[each.name] for each in schema.arguments if each.alias_info and each.alias_info.is_write]
        is_random = torch.Tag.nondeterministic_seeded in func.tags
        if not is_random and not any(map(self.units.vary, _tensors(arguments))):
            return func(*args, **kwargs)

        cause, plan = f"the operation {name}", None
        try:
            if not (is_random or self.in_vouched_part):
                plan = self._plan(name, func, Call(arguments, self.units))
        except Unboundable as earlier:
            cause = str(earlier)
        except (ValueError, RuntimeError) as use:
            if isinstance(use, torch.OutOfMemoryError):
                raise
            cause = f"{cause} {use}" if isinstance(use, ValueError) else f"{cause} in this form"

        returned = func(*args, **kwargs)
        results = _tensors([returned, written])
        for result in results:
            self.units.write_unknown(result, cause)
        if plan is not None:
            self._record(results[0], plan, cause)
        elif torch.Tag.data_dependent_output in func.tags or torch.Tag.dynamic_output_shape in func.tags:
            self.leak(
                f"a decision or a shape that depends on the image ({name.replace('_local_scalar_dense', 'item')})"
            )
        return returned

    def leak(self, how: str) -> None:
        if not self.in_vouched_part:
            self.leaks.append(how)

    def vouched(self, compute: Callable[[], Tensor], inner: Tensor, rule: vouching.Rule) -> Tensor:
        if self.in_vouched_part or not self.varies(inner):
            return compute()
        with _disable_current_modes():
            source = self.units.read(inner)
        self.in_vouched_part = True
        try:
            result = compute()
        finally:
            self.in_vouched_part = False
        with _disable_current_modes():
            node = applied(Vouched(rule, result.shape[1:]), source)
            box = node.operation.interval(Box.between(source.sample, source.sample))
            if not ((box.lower <= result) & (result <= box.upper)).all():
                raise Unboundable("a rule for its own bounds that its output breaks")
            node.sample, result = result.float().clone(), result.clone()
            self.units.write(result, self.units.enrol(node))
        return result

    def varies(self, tensor: Tensor) -> bool:
        with _disable_current_modes():
            return self.units.vary(tensor)

    def _plan(self, name: str, func: Any, call: Call) -> Node | Tensor | None:
        """The result's node or its ids. This comes before the operation, which may overwrite what it reads."""
        if not call.arguments or any(each.is_out for each in func._schema.arguments):
            return None
        first, *rest = call.arguments.values()
        if name in ("_to_copy", "copy"):
            source, dtype = (first, call["dtype"]) if name == "_to_copy" else (call["src"], first.dtype)
            source = source.expand(first.shape)
            if call.varies(source) and source.dtype == torch.float64 and dtype == torch.float32:
                return scaled(self.units.read(source), 1)
            return self.units.ids(source).clone()
        if name in RULES:
            return RULES[name](call)
        if any(map(call.varies, _tensors(rest))):
            for unknown in filter(None, map(self.units.first_unknown, _tensors(rest))):
                raise Unboundable(unknown)
        elif name in CONSTANTS:
            return torch.tensor(CONSTANT)
        elif name in COPIES:
            moved = call.arguments | tree_map_only(Tensor, Tensor.cpu, call.arguments)
            moved[func._schema.arguments[0].name] = tree_map_only(Tensor, lambda x: self.units.ids(x).double(), first)
            ids: Tensor = func(**moved | ({"value": CONSTANT} if name == "constant_pad_nd" else {}))
            return ids.long()
        for unknown in filter(None, map(self.units.first_unknown, _tensors(first))):
            raise Unboundable(unknown)
        return None

    def _record(self, result: Tensor, plan: Node | Tensor, cause: str) -> None:
        if isinstance(plan, Tensor) and (plan == CONSTANT).all():
            self.units.write(result, torch.full(result.shape, CONSTANT))
        elif result.dtype not in PRECISIONS:
            earlier = isinstance(plan, Tensor) and self.units.first_unknown_among(plan)
            self.units.write_unknown(result, earlier or f"numbers of type {result.dtype}")
        elif isinstance(plan, Tensor):
            self.units.write(result, plan)
        elif agree(plan.sample, result):
            plan.sample = result.reshape(plan.sample.shape).to(plan.sample, copy=True)
            self.units.write(result, self.units.enrol(plan))
        else:
            self.units.write_unknown(result, f"{cause} in this form")


class Exports(TorchFunctionMode):
    """Sees what never reaches the dispatcher."""

    def __init__(self, tracer: Tracer) -> None:
        super().__init__()
        self.tracer = tracer

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is vouching.vouched:
            return self.tracer.vouched(*args)
        name = getattr(func, "__name__", "")
        if name in EXPORTS and self.tracer.varies(args[0]):
            self.tracer.leak(f"numbers that leave torch ({name})")
        return func(*args, **(kwargs or {}))


@contextmanager
def tracing(images: Tensor) -> Iterator[Units]:
    """Follows `images` through whatever runs inside. Afterwards, the units give the node of any tensor."""
    units = Units(len(images), images.device)
    units.write(images, units.enrol(Node(Pixels(), [], images.clone())))
    tracer = Tracer(units)
    with Exports(tracer), tracer:
        yield units
    if tracer.leaks:
        raise Unboundable(tracer.leaks[0])


def _tensors(nested: object) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(nested) if isinstance(leaf, Tensor)]


def agree(ours: Tensor, theirs: Tensor) -> bool:
    """Guards against a rule that misreads an operation."""
    if ours.numel() != theirs.numel():
        return False
    theirs = theirs.reshape(ours.shape).to(ours)
    return torch.allclose(ours, theirs, rtol=0, atol=1e-3 * float(theirs.nan_to_num(0, 0, 0).abs().max()) + 1e-4)
