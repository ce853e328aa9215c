"""A colour for each detector, which it keeps in every plot."""

import colorsys
import zlib
from collections.abc import Iterable

from matplotlib.colors import to_hex

from oodarena.detectors.methods import METHODS

PALETTE = (
    "#1f77b4", "#ff7f0e", "#2ca02c", "#d62728", "#9467bd", "#8c564b", "#e377c2", "#7f7f7f", "#bcbd22", "#17becf",
    "#637939", "#000000", "#000080", "#b8860b", "#800040", "#00d090", "#ff00ff", "#006060", "#5a00c8", "#f0c000",
)  # fmt: skip
GOLDEN_TURN = 0.381966


def colours_of(names: Iterable[str]) -> dict[str, str]:
    """A built-in method's colour is fixed. Another's follows from its name, unless a row before it took that one."""
    reserved = dict(zip(METHODS, PALETTE, strict=False))
    spare, wanted = PALETTE[len(reserved) :], sorted(set(names))
    colours = {name: reserved[name] for name in wanted if name in reserved}
    for name in (name for name in wanted if name not in reserved):
        start = zlib.crc32(name.encode(errors="replace")) % max(len(spare), 1)
        free = (colour for colour in (*spare[start:], *PALETTE[::-1]) if colour not in colours.values())
        colours[name] = next(free, None) or to_hex(colorsys.hsv_to_rgb(len(colours) * GOLDEN_TURN % 1, 0.7, 0.75))
    return colours
