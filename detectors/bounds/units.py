"""Which unit of which node each number in memory is.

Beside each storage lies a shadow that holds an id for each number. A view of a tensor is the same view of its shadow,
and a copy of a tensor is the same copy of its shadow. So views, slices and writes in place need no rules of their own.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from oodarena.detectors.bounds.box import Box
from oodarena.detectors.bounds.graph import Node, gathered
from oodarena.detectors.bounds.operation import Operation
from oodarena.detectors.bounds.reductions import Gather

CONSTANT = -1
"""The id of a number that does not depend on the images."""


class Unboundable(ValueError):
    """The detector does something for which there is no bound."""


@dataclass
class Unknown(Operation):
    """The result of an operation with no rule. It stops the tracing only if an output turns out to depend on it."""

    name: str

    def apply(self, *inputs: Tensor) -> Tensor:
        raise Unboundable(self.name)

    def interval(self, *inputs: Box) -> Box:
        raise Unboundable(self.name)


class Units:
    """An id is `images` times the unit's number among all nodes, plus the image's place in the batch."""

    def __init__(self, images: int, device: torch.device) -> None:
        self.images, self.device = images, device
        self._nodes: list[Node] = []
        self._starts = [0]
        self._shadows = WeakIdKeyDictionary()

    def vary(self, tensor: Tensor) -> bool:
        """Whether any of the tensor depends on the images."""
        if tensor.layout != torch.strided or tensor.untyped_storage() not in self._shadows:
            return False
        return bool((self.ids(tensor) != CONSTANT).any())

    def ids(self, tensor: Tensor) -> Tensor:
        shadow: Tensor | None = self._shadows.get(tensor.untyped_storage())
        if shadow is None:
            return torch.full(tensor.shape, CONSTANT)
        if len(shadow) * tensor.element_size() != tensor.untyped_storage().nbytes():
            raise Unboundable("a view of a tensor's bytes as another type or size")
        return shadow.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())

    def write(self, tensor: Tensor, ids: Tensor) -> None:
        storage = tensor.untyped_storage()
        if storage not in self._shadows:
            with torch.inference_mode(False):
                self._shadows[storage] = torch.full((storage.nbytes() // tensor.element_size(),), CONSTANT)
        self.ids(tensor).copy_(ids.reshape(tensor.shape))

    def enrol(self, node: Node) -> Tensor:
        """The ids of a new node's units."""
        units = torch.arange(self._starts[-1], self._starts[-1] + node.shape.numel())
        self._nodes.append(node)
        self._starts.append(self._starts[-1] + len(units))
        return (units * self.images + torch.arange(self.images)[:, None]).view(self.images, *node.shape)

    def write_unknown(self, tensor: Tensor, name: str) -> None:
        node = Node(Unknown(name), [], torch.zeros(self.images, 1))
        self.write(tensor, self.enrol(node)[0, 0].expand(tensor.shape))

    def first_unknown(self, tensor: Tensor) -> str | None:
        return self.first_unknown_among(self.ids(tensor))

    def first_unknown_among(self, ids: Tensor) -> str | None:
        operations = (self._nodes[place].operation for place in self._owners(ids[ids != CONSTANT]).unique().tolist())
        return next((operation.name for operation in operations if isinstance(operation, Unknown)), None)

    def read(self, *tensors: Tensor, arrange: Callable[..., Tensor] = lambda tensor: tensor) -> Node:
        """The node for `arrange(*tensors)`, which may only move numbers, and must put the images first."""
        for name in filter(None, map(self.first_unknown, filter(self.vary, tensors))):
            raise Unboundable(name)
        arranged = arrange(*map(self.ids, tensors))
        if arranged.shape[:1] != (self.images,):
            raise ValueError("on a tensor that does not have the images as its first dimension")
        ids = arranged.reshape(self.images, -1)
        varies = ids[0] != CONSTANT
        if not ids.equal(ids[0] + varies * torch.arange(self.images)[:, None]) or (ids[0, varies] % self.images).any():
            raise ValueError("across the images of a batch")

        owners, which = self._owners(ids[0, varies]).unique(return_inverse=True)
        sources = [self._nodes[place] for place in owners.tolist()]
        if not sources:
            raise ValueError("on numbers that do not depend on the image")
        ends = torch.tensor([0, *(node.shape.numel() for node in sources)]).cumsum(0)
        index, constants = torch.empty_like(ids[0]), None
        index[varies] = ids[0, varies] // self.images + (ends[:-1] - torch.tensor(self._starts)[owners])[which]
        if not varies.all():
            index[~varies] = ends[-1] + torch.arange(int((~varies).sum()))
            values = arrange(*(tensor.cpu().float() for tensor in tensors)).reshape(self.images, -1)
            constants = the_same_for_all(values[:, ~varies]).to(self.device)
        in_order = index.equal(torch.arange(int(ends[-1]) + int((~varies).sum())))
        return gathered(Gather(arranged.shape[1:], None if in_order else index.to(self.device), constants), *sources)

    def _owners(self, ids: Tensor) -> Tensor:
        return torch.bucketize(ids // self.images, torch.tensor(self._starts), right=True) - 1


def the_same_for_all(batch: Tensor) -> Tensor:
    if not batch.equal(batch[:1].expand_as(batch)):
        raise ValueError("with a constant that differs between the images of a batch")
    return batch[0].clone()
