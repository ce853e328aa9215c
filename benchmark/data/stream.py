"""What every reader returns."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from oodarena.base.arrays import Array
from oodarena.data.pixels import Shape

NO_LABEL = -1


@dataclass(frozen=True)
class Stream:
    count: int | None
    shapes: Callable[[], Counter[Shape]]
    """How often each shape occurs, found without decoding the images."""
    read: Callable[[Shape], Iterator[tuple[Array, int]]]
    """Each image fitted to a shape, with its label."""
