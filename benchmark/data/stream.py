"""What every reader returns."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from oodarena.base.arrays import Array
from oodarena.data.fitter import Fitter
from oodarena.data.labels import Labelling
from oodarena.data.pixels import Shape


@dataclass(frozen=True)
class Stream:
    count: int | None
    shapes: Callable[[], list[Shape]]
    """Found without decoding the images. Files give one each, and other sources as few as tell their size."""
    read: Callable[[Fitter], Iterator[tuple[Array, int]]]
    """Each image, fitted, with its label."""
    names: list[str] | None = None
    labelling: Labelling = field(default_factory=Labelling)
