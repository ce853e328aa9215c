"""A detector as a list of operations on one image."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

import torch
from torch import Tensor

from oodarena.detectors.bounds.affine import Convolution, Dense, Scale
from oodarena.detectors.bounds.box import Box
from oodarena.detectors.bounds.operation import Operation
from oodarena.detectors.bounds.reductions import Gather

WORK_PER_UNIT = 40
"""A unit costs about as much to move through memory as so many multiplications."""


class Pixels(Operation):
    """Where every graph begins."""

    def apply(self, *inputs: Tensor) -> Tensor:
        return inputs[0]

    def interval(self, *inputs: Box) -> Box:
        return inputs[0]


@dataclass(eq=False)
class Node:
    """A tensor that depends on the images, while the graph is being built."""

    operation: Operation
    inputs: Sequence["Node"]
    sample: Tensor
    """Its value for the images that are being traced."""
    unshifted: "Node | None" = None
    """For a log-softmax, the logits that it came from."""

    @property
    def shape(self) -> torch.Size:
        return self.sample.shape[1:]


def applied(operation: Operation, *inputs: Node) -> Node:
    return Node(operation, inputs, operation.apply(*(node.sample for node in inputs)))


def scaled(node: Node, gain: Tensor | float, shift: Tensor | float = 0, size: Tensor | None = None) -> Node:
    """gain x + shift, folded into the layer before it where it has one value for each of that layer's rows."""
    gain, shift = (torch.as_tensor(part).to(node.sample) for part in (gain, shift))
    parts = torch.broadcast_tensors(gain, shift, shift.abs() if size is None else size.to(node.sample))
    before = node.operation
    if isinstance(before, Dense | Convolution):
        rows = torch.Size([len(before.weight), *[1] * (before.weight.ndim - 2)])
        if torch.broadcast_shapes(parts[0].shape, rows).numel() == rows.numel():
            scale = Scale(*(part.expand(torch.broadcast_shapes(part.shape, rows)) for part in parts))
            return Node(before.scaled(scale), node.inputs, node.sample * gain + shift)
    return applied(Scale(*(part.contiguous() for part in parts)), node)


def gathered(gather: Gather, *sources: Node) -> Node:
    """Picking from a dense layer's outputs gives a dense layer, into which differences can be folded."""
    node, before = sources[0], sources[0].operation
    if len(sources) == 1 and gather.constants is None:
        if gather.index is None and node.shape == gather.shape:
            return node
        if isinstance(before, Dense) and len(node.shape) == len(gather.shape) == 1 and gather.index is not None:
            rows = gather.index
            picked = Dense(before.weight[rows], before.bias[rows], before.size[rows], before.extra_roundings)
            return Node(picked, node.inputs, node.sample[:, rows])
    return applied(gather, *sources)


def rearranged(node: Node, arrange: Callable[[Tensor], Tensor]) -> Node:
    """`arrange` moves the units of a batch of one image."""
    units = torch.arange(node.shape.numel(), device=node.sample.device)
    index = arrange(units.view(1, *node.shape))[0]
    return gathered(Gather(index.shape, None if index.flatten().equal(units) else index.flatten()), node)


class Step(NamedTuple):
    operation: Operation
    inputs: Sequence[int]
    shape: torch.Size

    @property
    def work(self) -> int:
        return math.prod(self.shape) * (self.operation.work_per_output + WORK_PER_UNIT)


@dataclass(frozen=True)
class Graph:
    steps: Sequence[Step]
    """Each comes after its inputs. The first is the pixels."""
    outputs: Mapping[str, int]

    @classmethod
    def of(cls, outputs: Mapping[str, Node]) -> "Graph":
        order = ancestors(*outputs.values())
        places = dict(zip(order, count()))
        steps = [Step(node.operation, [places[each] for each in node.inputs], node.shape) for node in order]
        return cls(steps, {name: places[node] for name, node in outputs.items()})

    def values(self, images: Tensor) -> list[Tensor]:
        values = [images]
        for step in self.steps[1:]:
            values.append(step.operation.apply(*(values[place] for place in step.inputs)))
        return values

    def readers(self) -> list[list[int]]:
        readers: list[list[int]] = [[] for _ in self.steps]
        for place, step in enumerate(self.steps):
            for source in step.inputs:
                readers[source].append(place)
        return readers


def ancestors(*nodes: Node) -> list[Node]:
    """With the nodes themselves, each after its inputs. No recursion, since networks can be deeper than the stack."""
    done: dict[Node, None] = {}
    waiting = list(reversed(nodes))
    while waiting:
        missing = [source for source in waiting[-1].inputs if source not in done]
        if missing:
            waiting.extend(reversed(missing))
        else:
            done[waiting.pop()] = None
    return list(done)
